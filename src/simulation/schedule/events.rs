//! Events, which come late, twice or never.

use std::time::Duration;

use serde_json::{Value, json};

use crate::ids::InstanceId;
use crate::simulation::coverage::Seen;
use crate::simulation::stage::Stage;

pub fn event(source: &str, kind: &str, detail: &Value) -> Value {
    json!({"source": source, "detail-type": kind, "detail": detail})
}

pub fn sweep() -> Value {
    event("aws.events", "Scheduled Event", &json!({}))
}

pub fn state_change(id: &InstanceId, state: Option<&str>) -> Value {
    let detail = json!({"instance-id": id, "state": state});
    event("aws.ec2", "EC2 Instance State-change Notification", &detail)
}

pub fn api_call(source: &str, name: &str, parameters: &Value) -> Value {
    let detail = json!({"eventName": name, "requestParameters": parameters});
    event(source, "AWS API Call via CloudTrail", &detail)
}

impl Stage {
    pub(super) fn emit(&mut self, payload: Value) {
        let (seen, delays) = match fastrand::u8(..10) {
            0 => (Some(Seen::LostEvent), vec![]),
            1 => (Some(Seen::LateEvent), vec![fastrand::u64(5_000..200_000)]),
            2 => (
                Some(Seen::RepeatedEvent),
                vec![fastrand::u64(..500), fastrand::u64(..20_000)],
            ),
            _ => (None, vec![fastrand::u64(..500)]),
        };
        if let Some(seen) = seen {
            self.count(seen);
        }
        let dues = delays
            .into_iter()
            .map(|delay| self.now + Duration::from_millis(delay));
        self.queue.extend(dues.zip(std::iter::repeat(payload)));
    }
}
