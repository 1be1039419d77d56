//! The Lambda function around the reconciler: its environment, its log, its metrics and its answer.

use std::cell::Cell;
use std::process::ExitCode;

use aws_config::SdkConfig;
use lambda_runtime::{Context, Diagnostic, LambdaEvent, service_fn};
use serde_json::{Value, json};
use tracing::Instrument;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::aws::{Aws, load_config};
use crate::ids::Arn;
use crate::plan::TagCheck;
use crate::reconcile::{Answer, Reconciler, Sweep};
use crate::settings::{Parameters, Settings};
use crate::state::LastSweep;
use crate::status::Phase;
use crate::store::{Dynamo, Items, ONLY, StoreError, encode};
use crate::time::Timestamp;
use crate::trigger::{self, PayloadError};

/// Lambda refuses an answer of more than 6 MB.
const MOST_ANSWER_BYTES: usize = 5 << 20;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Payload(#[from] PayloadError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

struct Function {
    config: SdkConfig,
    parameters: Parameters,
    /// Made at the first invocation, which tells the account. Lambda sends one invocation at a time.
    reconciler: Cell<Option<Reconciler<Aws, Dynamo>>>,
    parameters_recorded: Cell<bool>,
}

/// Serves Lambda invocations until the process is stopped.
pub async fn run_function() -> ExitCode {
    let log = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false).with_target(false);
    let levels = Targets::new().with_target("lbsync", LevelFilter::INFO).with_default(LevelFilter::ERROR);
    tracing_subscriber::registry().with(log).with(levels).init();

    let served = async {
        let parameters = Parameters::from_environment()?;
        let function = Function {
            config: load_config(None, None).await,
            parameters,
            reconciler: Cell::new(None),
            parameters_recorded: Cell::new(false),
        };
        lambda_runtime::run(service_fn(|event| Box::pin(function.invoke(event)))).await
    };
    served
        .await
        .inspect_err(|error| tracing::error!(%error, "cannot serve invocations"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

impl Function {
    async fn invoke(&self, LambdaEvent { payload, context }: LambdaEvent<Value>) -> Result<Answer, Diagnostic> {
        let mut reconciler = self.reconciler.take().unwrap_or_else(|| self.start(&context));
        let span = tracing::info_span!("invocation", request_id = context.request_id);
        let result = self.handle(&mut reconciler, payload, Timestamp(context.deadline)).instrument(span).await;
        self.reconciler.set(Some(reconciler));
        result.map_err(|failure| {
            let error_type = if matches!(failure, Failure::Payload(_)) { "UnknownPayload" } else { "StoreUnavailable" };
            Diagnostic { error_type: error_type.into(), error_message: failure.to_string() }
        })
    }

    fn start(&self, context: &Context) -> Reconciler<Aws, Dynamo> {
        let arn = Arn::parse(&context.invoked_function_arn);
        let (account, region) = arn.map(|arn| (arn.account.into(), arn.region.into())).unwrap_or_default();
        let stack = std::env::var("LBSYNC_STACK").unwrap_or_else(|_| "lbsync".into());
        let store = Dynamo::new(&self.config, &stack, std::env::var("LBSYNC_QUEUE_URL").ok());
        let settings = Settings { stack, account, region, parameters: self.parameters.clone() };
        Reconciler::new(Aws::new(&self.config, &settings), store, settings, TagCheck::LeftToIam)
    }

    async fn handle(
        &self,
        reconciler: &mut Reconciler<Aws, Dynamo>,
        payload: Value,
        deadline: Timestamp,
    ) -> Result<Answer, Failure> {
        let request = trigger::parse(&payload)?;
        drop(payload);
        let writes = request.triggers.iter().any(|trigger| !trigger.dry_run);
        let mut answer = reconciler.handle(request, deadline).await?;
        if (writes && !self.parameters_recorded.get()) || answer.sweep.is_some() {
            reconciler.store.write(ONLY, &self.parameters).await?;
            self.parameters_recorded.set(true);
        }
        if answer.sweep == Some(Sweep::Finished) {
            reconciler.store.write(ONLY, &LastSweep(Timestamp::now())).await?;
        }
        for status in answer.bindings.iter().map(|outcome| &outcome.status) {
            for problem in &status.problems {
                tracing::warn!(binding = &*status.name, reason = ?problem.reason, detail = problem.message, "problem");
            }
        }
        tracing::info!(
            bindings = answer.bindings.len(),
            changes = answer.applied_changes,
            deferred = answer.deferred.len(),
            "reconciled"
        );
        println!("{}", metrics(&reconciler.settings.stack, &answer, Timestamp::now()));
        fit(&mut answer);
        Ok(answer)
    }
}

/// One line in the embedded metric format. The template's alarms and dashboard read these names.
fn metrics(stack: &str, answer: &Answer, now: Timestamp) -> Value {
    let statuses = || answer.bindings.iter().map(|outcome| &outcome.status);
    let count = |name, count: usize| (name, "Count", count as u64);
    let longest = |name, phase| {
        let times = statuses().filter(|status| status.phase == phase).filter_map(|status| status.since);
        (name, "Seconds", times.map(|since| now.since(since.0).as_secs()).max().unwrap_or(0))
    };
    let mut values = vec![
        count("Changes", answer.applied_changes),
        count("Problems", statuses().map(|status| status.problems.len()).sum()),
        count("Deferred", answer.deferred.len()),
    ];
    if let Some(sweep) = answer.sweep {
        values.extend([count("Bindings", answer.bindings.len()), longest("HeldSeconds", Phase::Held)]);
        values.extend([longest("DegradedSeconds", Phase::Degraded), longest("InvalidSeconds", Phase::Invalid)]);
        values.extend((sweep == Sweep::Finished).then(|| count("Sweeps", 1)));
    }
    let declared: Vec<_> = values.iter().map(|(name, unit, _)| json!({"Name": name, "Unit": unit})).collect();
    let directive = json!({"Namespace": "lbsync", "Dimensions": [["Stack"]], "Metrics": declared});
    let mut line = json!({"_aws": {"Timestamp": now.0, "CloudWatchMetrics": [directive]}, "Stack": stack});
    for (name, _, value) in values {
        line[name] = value.into();
    }
    line
}

/// Shortens the lists of an answer that Lambda would refuse. The history has every change.
fn fit(answer: &mut Answer) {
    let mut most =
        answer.bindings.iter().map(|outcome| outcome.changes.len().max(outcome.status.held.len()).max(200)).max().unwrap_or(0);
    while most > 0 && encode(answer).len() > MOST_ANSWER_BYTES {
        (most, answer.truncated) = (most / 2, true);
        for outcome in &mut answer.bindings {
            outcome.changes.truncate(most);
            outcome.status.held.truncate(most);
            outcome.status.rules.truncate(most);
            outcome.status.due.truncate(most);
        }
    }
}
