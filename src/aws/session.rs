//! The SDK's configuration, and the clients of one scope with the pace and the cutoff that every
//! call obeys.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use futures::future::try_join_all;

use super::errors::{classify, classify_as};
use super::pace::{Pace, Quota};
use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::Tags;
use crate::time::Timestamp;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn load_config(profile: Option<&str>, region: Option<&str>) -> SdkConfig {
    // The SDK's own client, but on ring: it needs no CMake to build and no entropy warm-up to
    // start.
    let http = Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .proxy_config(ProxyConfig::from_env());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(
            components.and_then(aws_sdk_ec2::config::RuntimeComponents::sleep_impl),
        );
        connector.build()
    });
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_attempt_timeout(Duration::from_secs(15));
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http)
        .retry_config(
            RetryConfig::standard()
                .with_max_attempts(6)
                .with_max_backoff(Duration::from_secs(2)),
        )
        .timeout_config(timeouts.operation_timeout(Duration::from_secs(40)).build());
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    Box::pin(loader.load()).await
}

/// The account that the credentials belong to.
pub async fn account(config: &SdkConfig) -> Lookup<String> {
    let identity = Box::pin(
        aws_sdk_sts::Client::new(config)
            .get_caller_identity()
            .send(),
    )
    .await;
    Ok(identity
        .map_err(|error| classify(&error))?
        .account
        .unwrap_or_default())
}

pub struct Session {
    pub group_count: Cell<usize>,
    pub balancer_count: Cell<usize>,
    config: SdkConfig,
    role: Option<Arc<str>>,
    pace: Rc<Pace>,
    cutoff: Rc<Cell<Timestamp>>,
    ec2: OnceCell<aws_sdk_ec2::Client>,
    elb: OnceCell<aws_sdk_elasticloadbalancingv2::Client>,
    scaling: OnceCell<aws_sdk_autoscaling::Client>,
}

impl Session {
    pub fn new(
        config: SdkConfig,
        role: Option<Arc<str>>,
        pace: Rc<Pace>,
        cutoff: Rc<Cell<Timestamp>>,
    ) -> Self {
        Self {
            group_count: Cell::new(0),
            balancer_count: Cell::new(0),
            config,
            role,
            pace,
            cutoff,
            ec2: OnceCell::new(),
            elb: OnceCell::new(),
            scaling: OnceCell::new(),
        }
    }

    pub fn ec2(&self) -> &aws_sdk_ec2::Client {
        self.ec2
            .get_or_init(|| aws_sdk_ec2::Client::new(&self.config))
    }

    pub fn elb(&self) -> &aws_sdk_elasticloadbalancingv2::Client {
        self.elb
            .get_or_init(|| aws_sdk_elasticloadbalancingv2::Client::new(&self.config))
    }

    pub fn scaling(&self) -> &aws_sdk_autoscaling::Client {
        self.scaling
            .get_or_init(|| aws_sdk_autoscaling::Client::new(&self.config))
    }

    /// The request is made only when its turn comes: the SDK's futures are too large to keep
    /// hundreds waiting.
    pub async fn call<T, E, R, F>(&self, quota: Quota, request: impl FnOnce() -> F) -> Lookup<T>
    where
        F: Future<Output = Result<T, SdkError<E, R>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
        R: std::fmt::Debug,
    {
        let out_of_time = || Fault::new(FaultKind::OutOfTime, "the invocation ran out of time");
        let left = || {
            Some(self.cutoff.get().since(Timestamp::now()))
                .filter(|left| !left.is_zero())
                .ok_or_else(out_of_time)
        };
        let _turn = tokio::time::timeout(left()?, self.pace.turn(quota))
            .await
            .map_err(|_| out_of_time())?;
        let reply = tokio::time::timeout(left()?, Box::pin(request()))
            .await
            .map_err(|_| out_of_time())?;
        reply.map_err(|error| classify_as(self.role.as_deref(), &error))
    }
}

/// Splits the keys over as many listings as AWS's limit demands, and joins what they find.
pub async fn in_chunks<K: ToString, T>(
    keys: &[K],
    size: usize,
    list: impl AsyncFn(Vec<String>) -> Lookup<Vec<T>>,
) -> Lookup<impl Iterator<Item = T>> {
    let listings = keys
        .chunks(size)
        .map(|chunk| list(chunk.iter().map(ToString::to_string).collect()));
    Ok(try_join_all(listings).await?.into_iter().flatten())
}

/// Builds a map from the SDK's lists of keys and values, each of which is optional.
pub fn pairs<'a>(list: impl IntoIterator<Item = (Option<&'a str>, Option<&'a str>)>) -> Tags {
    list.into_iter()
        .filter_map(|(key, value)| Some((key?.into(), value.unwrap_or_default().into())))
        .collect()
}
