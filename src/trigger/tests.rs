use serde_json::json;

use super::event::SpotWarning;
use super::*;

const INSTANCE: &str = "i-0a1b2c3d4e5f60718";

fn trigger(payload: &Value) -> Trigger {
    let mut request = parse(payload).unwrap();
    assert_eq!((request.triggers.len(), request.failures.len()), (1, 0));
    request.triggers.remove(0)
}

fn things(payload: &Value) -> Things {
    match trigger(payload).concern {
        Concern::Things(things) => things,
        other => panic!("{other:?}"),
    }
}

fn spot_warning() -> Value {
    json!({
        "source": "aws.ec2",
        "detail-type": "EC2 Spot Instance Interruption Warning",
        "detail": {"instance-id": INSTANCE},
    })
}

fn with(mut payload: Value, key: &str, value: Value) -> Value {
    payload[key] = value;
    payload
}

fn stream_batch(operation: &str, change: Value) -> Value {
    let change = with(change, "Keys", json!({"name": {"S": "web"}}));
    json!({"Records": [{"eventName": operation, "dynamodb": change}]})
}

#[test]
fn a_misspelt_dry_run_is_refused_and_not_run_for_real() {
    let payloads = [
        json!({"reconcile": "all", "dryrun": true}),
        json!({"reconcile": "all", "dryRun": "yes"}),
        with(spot_warning(), "dry_run", json!(true)),
        json!({"Records": [], "DryRun": true}),
    ];
    for payload in payloads {
        assert!(parse(&payload).is_err(), "{payload}");
    }
}

#[test]
fn an_event_needs_a_source_a_type_and_a_detail_and_no_more() {
    assert_eq!(things(&spot_warning()).instances, [INSTANCE.into()].into());
    for key in ["source", "detail-type", "detail"] {
        let mut payload = spot_warning();
        payload.as_object_mut().unwrap().remove(key);
        assert!(
            matches!(parse(&payload), Err(PayloadError::Unknown)),
            "{key}"
        );
    }
    for payload in [json!(null), json!([]), json!("text"), json!({"Records": 7})] {
        assert!(
            matches!(parse(&payload), Err(PayloadError::Unknown)),
            "{payload}"
        );
    }
}

#[test]
fn an_odd_field_that_an_event_does_not_need_is_ignored() {
    let plain = things(&spot_warning());
    for key in ["version", "id", "account", "region", "time", "resources"] {
        for odd in [json!(0), json!(null), json!(""), json!([7])] {
            assert_eq!(things(&with(spot_warning(), key, odd)), plain, "{key}");
        }
    }
}

#[test]
fn an_event_says_where_its_things_are() {
    let payload = with(spot_warning(), "account", json!("123456789012"));
    let found = things(&with(payload, "region", json!("eu-west-1")));
    assert!(found.may_be_in(("123456789012", "eu-west-1")));
    assert!(!found.may_be_in(("210987654321", "eu-west-1")));
    assert!(!found.may_be_in(("123456789012", "us-east-1")));
}

#[test]
fn a_spot_warning_has_its_time_if_that_is_readable() {
    let times = [
        ("2026-03-09T14:05:00Z", Some(Timestamp(1_773_065_100_000))),
        ("2026-03-09 14:05:00.25", Some(Timestamp(1_773_065_100_250))),
        ("yyyy-mm-ddThh:mm:ssZ", None),
    ];
    for (text, time) in times {
        let found = things(&with(spot_warning(), "time", json!(text)));
        assert_eq!(found.spot_warning, Some(SpotWarning(time)), "{text}");
    }
}

#[test]
fn a_schedules_detail_may_be_anything() {
    for detail in [json!({}), json!("{}"), json!(null)] {
        let payload = json!({"source": "aws.scheduler", "detail-type": "Scheduled Event"});
        assert_eq!(
            trigger(&with(payload, "detail", detail)).concern,
            Concern::Sweep
        );
    }
}

#[test]
fn a_tag_change_concerns_its_resources_whether_listed_or_alone() {
    let arn = format!("arn:aws:ec2:us-east-1:123456789012:instance/{INSTANCE}");
    for resources in [json!([arn]), json!(arn)] {
        let payload = json!({
            "source": "aws.tag", "detail-type": "Tag Change on Resource", "detail": {},
            "resources": resources,
        });
        assert_eq!(things(&payload).instances, [INSTANCE.into()].into());
    }
}

#[test]
fn a_message_needs_only_a_body() {
    let record = json!({"body": r#"{"reconcile": "all"}"#, "attributes": {"SentTimestamp": 1}});
    assert_eq!(trigger(&json!({"Records": [record]})).concern, Concern::All);
}

#[test]
fn a_stream_record_needs_only_a_key() {
    let found = trigger(&json!({"Records": [{"dynamodb": {"Keys": {"name": {"S": "web"}}}}]}));
    assert_eq!(found.concern, Concern::Stored("web".into(), None));
    assert_eq!(found.cause.events, ["binding stored"]);
}

#[test]
fn only_a_removal_carries_the_last_document() {
    let change = json!({"OldImage": {"spec": {"S": "name: web"}, "owner": {"N": "7"}}});
    let removal = |time| {
        let last_document = "name: web".into();
        Concern::Stored(
            "web".into(),
            Some(Removal {
                last_document,
                time,
            }),
        )
    };
    let edited = trigger(&stream_batch("MODIFY", change.clone()));
    assert_eq!(edited.concern, Concern::Stored("web".into(), None));
    let undated = trigger(&stream_batch("REMOVE", change.clone()));
    assert_eq!(undated.concern, removal(None));
    for seconds in [json!(1_773_065_100), json!(1_773_065_100.0)] {
        let dated = with(change.clone(), "ApproximateCreationDateTime", seconds);
        let found = trigger(&stream_batch("REMOVE", dated));
        assert_eq!(found.concern, removal(Some(Timestamp(1_773_065_100_000))));
    }
}

#[test]
fn an_item_removed_without_a_document_is_still_a_deletion() {
    for change in [json!({}), json!({"OldImage": {"spec": {"N": "7"}}})] {
        let found = trigger(&stream_batch("REMOVE", change));
        assert_eq!(found.concern, Concern::Stored("web".into(), None));
        assert_eq!(found.cause.events, ["binding deleted"]);
    }
}

#[test]
fn an_unreadable_record_fails_alone() {
    let records = [
        json!({"messageId": "unknown", "body": "{}"}),
        json!({"messageId": "text", "body": "not json"}),
        json!({"messageId": "number", "body": 7}),
        json!({"dynamodb": {"SequenceNumber": "42", "Keys": {"id": {"S": "web"}}}}),
        json!("no record"),
        json!({"messageId": "good", "body": r#"{"reconcile": "web"}"#}),
    ];
    let request = parse(&json!({ "Records": records })).unwrap();
    assert_eq!(request.failures, ["unknown", "text", "number", "42"]);
    let concerns: Vec<_> = request
        .triggers
        .into_iter()
        .map(|found| found.concern)
        .collect();
    assert_eq!(concerns, [Concern::Named(vec!["web".into()])]);
}

#[test]
fn another_services_batch_is_an_error() {
    let payload = json!({"Records": [{"eventSource": "aws:s3"}]});
    assert!(matches!(parse(&payload), Err(PayloadError::Unknown)));
}
