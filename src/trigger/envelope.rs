//! The envelopes that AWS puts around a payload, read as `aws_lambda_events` describes them.
//!
//! Its types refuse a whole envelope for one odd field, and people write envelopes by hand for
//! `lbsync invoke`. So each type is given only the fields that lbsync uses, which also spares
//! copying the others.

use std::time::Duration;

use aws_lambda_events::dynamodb::EventRecord;
use aws_lambda_events::eventbridge::EventBridgeEvent;
use aws_lambda_events::sqs::SqsMessage;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_dynamo::{AttributeValue, Item};
use serde_json::{Value, json};

use super::{PayloadError, Removal};
use crate::ids::Name;
use crate::time::Timestamp;

/// One record of a batch.
pub enum Record {
    /// The payload that an SQS message carries.
    Message(Value),
    /// An item of the bindings table was written.
    Stored(Name),
    /// An item was removed. Its record may lack the document.
    Removed(Name, Option<Removal>),
}

/// Leaves out `time`, which is unreadable in AWS's own samples: see [`event_time`].
pub fn event(payload: &Value) -> Result<EventBridgeEvent, PayloadError> {
    read_fields(payload, |key, value| match key {
        "source" | "detail-type" | "account" | "region" => value.is_string(),
        _ => key == "detail",
    })
}

pub fn event_time(payload: &Value) -> Option<Timestamp> {
    let time = humantime::parse_rfc3339_weak(payload["time"].as_str()?).ok()?;
    Some(time.into())
}

/// What Lambda knows a record by. It is found even if the rest is unreadable.
pub fn record_id(record: &Value) -> Option<&str> {
    record["messageId"]
        .as_str()
        .or(record["dynamodb"]["SequenceNumber"].as_str())
}

/// The types for whole batches are not used, since one unreadable record would fail them all.
pub fn record(record: &Value) -> Result<Record, PayloadError> {
    if record["dynamodb"]["Keys"]["name"]["S"].is_string() {
        return stream_record(record);
    }
    let message: SqsMessage = read_fields(record, |key, _| key == "body")?;
    let body = message.body.ok_or(PayloadError::Unknown)?;
    serde_json::from_str(&body)
        .map(Record::Message)
        .map_err(|error| PayloadError::Malformed("JSON text", error))
}

fn stream_record(record: &Value) -> Result<Record, PayloadError> {
    let change = &record["dynamodb"];
    let operation = record["eventName"].as_str().unwrap_or_default();
    let is_removal = operation == "REMOVE";
    let old_image = change["OldImage"]["spec"]["S"]
        .as_str()
        .filter(|_| is_removal)
        .map(|document| json!({"spec": {"S": document}}));
    // The type demands a Region, an id and a size, which a hand-written record lacks.
    let EventRecord { change: read, .. } = serde_json::from_value(json!({
        "awsRegion": "",
        "eventID": "",
        "eventName": operation,
        "dynamodb": {
            "SizeBytes": 0,
            "Keys": {"name": {"S": change["Keys"]["name"]["S"]}},
            "OldImage": old_image,
        },
    }))
    .map_err(|error| PayloadError::Malformed("stream record", error))?;

    let name = take_text(read.keys, "name").ok_or(PayloadError::Unknown)?;
    let name = Name::from(name.as_str());
    if !is_removal {
        return Ok(Record::Stored(name));
    }
    let removal = take_text(read.old_image, "spec").map(|last_document| Removal {
        last_document,
        time: change_time(change),
    });
    Ok(Record::Removed(name, removal))
}

/// The type would take a missing time for 1970, and so the removal for a very late one.
fn change_time(change: &Value) -> Option<Timestamp> {
    let seconds = change["ApproximateCreationDateTime"].as_f64()?;
    Some(Timestamp(0) + Duration::try_from_secs_f64(seconds).ok()?)
}

fn take_text(mut item: Item, attribute: &str) -> Option<String> {
    match item.remove(attribute)? {
        AttributeValue::S(text) => Some(text),
        _ => None,
    }
}

fn read_fields<T: DeserializeOwned>(
    envelope: &Value,
    is_used: impl Fn(&str, &Value) -> bool,
) -> Result<T, PayloadError> {
    let fields = envelope.as_object().ok_or(PayloadError::Unknown)?;
    let used = fields
        .iter()
        .map(|(key, value)| (key.as_str(), value))
        .filter(|(key, value)| is_used(key, value));
    T::deserialize(MapDeserializer::new(used)).map_err(|_: serde_json::Error| PayloadError::Unknown)
}
