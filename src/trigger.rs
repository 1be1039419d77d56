//! From a payload to what it concerns. An event only says where to look, never what to do.

use std::collections::{BTreeMap, BTreeSet};

use aws_lambda_events::sqs::SqsMessage;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ids::{Arn, GroupKey, InstanceId, InterfaceId, Name, is_id};
use crate::status::Cause;
use crate::time::Timestamp;

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error(
        "the payload is not an EventBridge event (source, detail-type and detail), an SQS or DynamoDB stream batch, \
         or {{\"reconcile\": [NAME] or \"all\"}}"
    )]
    Unknown,
    #[error("the payload is not a valid {0}: {1}")]
    Malformed(&'static str, serde_json::Error),
}

#[derive(Debug, Default)]
pub struct Request {
    pub triggers: Vec<Trigger>,
    /// The ids of records that could not be read. They end up in the dead-letter queue.
    pub failures: Vec<String>,
}

#[derive(Debug)]
pub struct Trigger {
    pub concern: Concern,
    pub cause: Cause,
    pub dry_run: bool,
}

#[derive(Debug, PartialEq)]
pub enum Concern {
    Sweep,
    All,
    Named(Vec<Name>),
    /// An item of the bindings table changed. If it was removed, this has its last document.
    Stored(Name, Option<String>),
    Queued(Message),
    Things(Things),
}

/// What lbsync sends to its own queue, as `{"lbsync": ...}`. Messages outlive a deployment, so this is a stored format.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Message {
    FollowUp {
        bindings: BTreeMap<Name, Cause>,
        token: u64,
    },
    /// What an invocation had no time for, to be taken `limit` bindings at a time.
    Rest {
        bindings: BTreeMap<Name, Cause>,
        sweep: bool,
        limit: usize,
    },
    /// The tool recorded a decision about a binding or an instance.
    Command {
        command: String,
        binding: Option<Name>,
        instance: Option<InstanceId>,
    },
}

/// The things that an event mentions.
#[derive(Debug, Default, PartialEq)]
pub struct Things {
    /// Where they are. None matches anywhere.
    pub account: Option<String>,
    pub region: Option<String>,
    pub instances: BTreeSet<InstanceId>,
    pub interfaces: BTreeSet<InterfaceId>,
    pub scaling_group: Option<String>,
    pub target_groups: BTreeSet<GroupKey>,
    /// The ids of security groups and the ARNs of load balancers.
    pub others: BTreeSet<String>,
    /// A rule changed in a group that the event gives only by name.
    pub some_rule: bool,
    /// It is a Spot interruption warning, with its time if that is readable.
    pub spot_warning: Option<SpotWarning>,
}

#[derive(Debug, PartialEq)]
pub struct SpotWarning(pub Option<Timestamp>);

impl Message {
    pub fn body(&self) -> String {
        serde_json::json!({ "lbsync": self }).to_string()
    }
}

pub fn parse(payload: &Value) -> Result<Request, PayloadError> {
    let mut request = Request::default();
    let Some(records) = payload.get("Records") else {
        request.triggers.extend(single(payload)?);
        return Ok(request);
    };
    let records = records.as_array().ok_or(PayloadError::Unknown)?;
    let dry_run = is_dry(payload)?;
    for record in records {
        let id = record["messageId"].as_str().or(record["dynamodb"]["SequenceNumber"].as_str());
        match (batched(record), id) {
            (Ok(trigger), _) => {
                request.triggers.extend(trigger.map(|trigger| Trigger { dry_run: dry_run || trigger.dry_run, ..trigger }));
            }
            (Err(error), None) if records.iter().all(|record| batched(record).is_err()) => return Err(error),
            (Err(error), id) => {
                tracing::error!(record = id, %error, "unreadable record");
                request.failures.extend(id.map(String::from));
            }
        }
    }
    Ok(request)
}

fn batched(record: &Value) -> Result<Option<Trigger>, PayloadError> {
    if let Some(name) = record["dynamodb"]["Keys"]["name"]["S"].as_str().map(Name::from) {
        let removed = record["eventName"] == "REMOVE";
        let last = record["dynamodb"]["OldImage"]["spec"]["S"].as_str().filter(|_| removed).map(String::from);
        let cause = Cause::new(if removed { "binding deleted" } else { "binding stored" });
        return Ok(Some(Trigger { concern: Concern::Stored(name, last), cause, dry_run: false }));
    }
    let message = SqsMessage::deserialize(record).map_err(|error| PayloadError::Malformed("SQS record", error))?;
    single(
        &serde_json::from_str(&message.body.ok_or(PayloadError::Unknown)?)
            .map_err(|error| PayloadError::Malformed("JSON text", error))?,
    )
}

fn is_dry(payload: &Value) -> Result<bool, PayloadError> {
    Ok(Option::deserialize(&payload["dryRun"]).map_err(|error| PayloadError::Malformed("dryRun", error))?.unwrap_or(false))
}

fn single(payload: &Value) -> Result<Option<Trigger>, PayloadError> {
    /// A misspelt `dryRun` must not start a real run.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Manual {
        reconcile: Value,
        #[serde(rename = "dryRun")]
        _dry_run: Option<bool>,
    }

    let found = if payload.get("reconcile").is_some() {
        let malformed = |error| PayloadError::Malformed("manual request", error);
        let concern = match Manual::deserialize(payload).map_err(malformed)?.reconcile {
            Value::String(name) if name == "all" => Concern::All,
            Value::String(name) => Concern::Named(vec![name.as_str().into()]),
            names => Concern::Named(Vec::deserialize(names).map_err(malformed)?),
        };
        Some((concern, Cause::new("manual run")))
    } else if let Some(message) = payload.get("lbsync") {
        let message = Message::deserialize(message).map_err(|error| PayloadError::Malformed("message of lbsync's", error))?;
        Some(match message {
            Message::Command { command, instance: Some(id), .. } => (
                Concern::Things(Things { instances: [id.clone()].into(), ..Things::default() }),
                Cause::new(format!("lbsync {command} {id}")),
            ),
            Message::Command { command, binding, .. } => {
                (Concern::Named(binding.into_iter().collect()), Cause::new(format!("lbsync {command}")))
            }
            message => (Concern::Queued(message), Cause::default()),
        })
    } else {
        let (Some(source), Some(kind), Some(detail)) =
            (payload["source"].as_str(), payload["detail-type"].as_str(), payload.get("detail"))
        else {
            return Err(PayloadError::Unknown);
        };
        event(source, kind, detail, payload)
    };
    let dry_run = is_dry(payload)?;
    Ok(found.map(|(concern, cause)| Trigger { concern, cause, dry_run }))
}

/// None for a kind of event that lbsync has no use for.
fn event(source: &str, kind: &str, detail: &Value, envelope: &Value) -> Option<(Concern, Cause)> {
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    let mut things = Things { account: text(&envelope["account"]), region: text(&envelope["region"]), ..Things::default() };
    let mut cause = Cause::new(kind);
    match (source, kind) {
        ("aws.events" | "aws.scheduler", "Scheduled Event") => return Some((Concern::Sweep, Cause::new("sweep"))),
        ("aws.ec2", "EC2 Instance State-change Notification") => things.mention(&detail["instance-id"]),
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => {
            let time = envelope["time"].as_str().and_then(|time| humantime::parse_rfc3339_weak(time).ok());
            things.spot_warning = Some(SpotWarning(time.map(Timestamp::from)));
            things.mention(&detail["instance-id"]);
        }
        ("aws.tag", "Tag Change on Resource") => things.mention(&envelope["resources"]),
        ("aws.ec2" | "aws.elasticloadbalancing" | "aws.autoscaling", "AWS API Call via CloudTrail")
            if detail["errorCode"].is_null() =>
        {
            let (call, parameters) = (text(&detail["eventName"])?, &detail["requestParameters"]);
            things.mention(parameters);
            things.mention(&detail["responseElements"]["targetGroups"]);
            things.scaling_group = text(&parameters["autoScalingGroupName"]);
            things.some_rule =
                call.contains("SecurityGroup") && parameters.get("groupName").is_some() && parameters.get("groupId").is_none();
            cause = Cause {
                caller: text(&detail["userIdentity"]["arn"]).or_else(|| text(&detail["userIdentity"]["invokedBy"])),
                ..Cause::new(call)
            };
        }
        ("aws.autoscaling", _) => {
            things.scaling_group = Some(text(&detail["AutoScalingGroupName"])?);
            things.mention(&detail["EC2InstanceId"]);
        }
        _ => return None,
    }
    if let Some(id) = things.instances.first() {
        cause.events[0] = format!("{} {id}", cause.events[0]);
    }
    Some((Concern::Things(things), cause))
}

impl Things {
    /// CloudTrail nests and spells its parameters in many ways, so ids are known by their shape, wherever they stand.
    fn mention(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.mention(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.mention(field)),
            Value::String(text) => match Arn::parse(text) {
                Some(arn) if arn.service == "elasticloadbalancing" => self.mention_elb(text, &arn),
                Some(arn) => self.mention_id(arn.resource.rsplit('/').next().unwrap_or_default()),
                None => self.mention_id(text),
            },
            _ => {}
        }
    }

    fn mention_id(&mut self, id: &str) {
        if is_id("i", id) {
            self.instances.insert(id.into());
        } else if is_id("eni", id) {
            self.interfaces.insert(id.into());
        } else if is_id("sg", id) {
            self.others.insert(id.into());
        }
    }

    /// The ARN of a listener or of its rule holds that of its load balancer.
    fn mention_elb(&mut self, text: &str, arn: &Arn<'_>) {
        self.target_groups.extend(GroupKey::from_arn(text));
        if let ["loadbalancer" | "listener" | "listener-rule", kind, name, id, ..] =
            arn.resource.split('/').collect::<Vec<_>>()[..]
        {
            self.others.insert(format!("{}loadbalancer/{kind}/{name}/{id}", text.trim_end_matches(arn.resource)));
        }
    }

    /// Whether it is about members alone, and so cannot have changed what is remembered of groups and networks.
    pub fn only_members(&self) -> bool {
        self.target_groups.is_empty() && self.others.is_empty() && !self.some_rule
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn things(name: &str, parameters: &Value) -> Things {
        let detail = json!({"eventName": name, "requestParameters": parameters});
        let payload = json!({"source": "aws.ec2", "detail-type": "AWS API Call via CloudTrail", "detail": detail});
        match parse(&payload).unwrap().triggers.pop().unwrap().concern {
            Concern::Things(things) => things,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn ids_are_found_in_every_shape_that_cloudtrail_uses() {
        let wrapped = things("ModifySecurityGroupRules", &json!({"ModifySecurityGroupRulesRequest": {"GroupId": "sg-1"}}));
        assert_eq!(wrapped.others, ["sg-1".to_owned()].into());
        assert!(things("RevokeSecurityGroupIngress", &json!({"groupName": "default"})).some_rule);
        let prefix = "arn:aws:elasticloadbalancing:us-east-1:123456789012:";
        let listener = things("DeleteListener", &json!({"listenerArn": format!("{prefix}listener/net/edge/12/34")}));
        assert_eq!(listener.others, [format!("{prefix}loadbalancer/net/edge/12")].into());
    }

    #[test]
    fn a_misspelt_dry_run_is_refused_and_not_run_for_real() {
        for payload in [json!({"reconcile": "all", "dryrun": true}), json!({"reconcile": "all", "dryRun": "yes"})] {
            assert!(parse(&payload).is_err(), "{payload}");
        }
    }

    #[test]
    fn an_unreadable_record_fails_alone() {
        let records =
            [json!({"messageId": "bad", "body": "{}"}), json!({"messageId": "good", "body": r#"{"reconcile": "web"}"#})];
        let request = parse(&json!({ "Records": records })).unwrap();
        assert_eq!(request.failures, ["bad"]);
        assert_eq!(request.triggers[0].concern, Concern::Named(vec!["web".into()]));
        assert!(parse(&json!({"Records": [{"eventSource": "aws:s3"}]})).is_err());
    }
}
