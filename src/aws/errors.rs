//! The one place where AWS's errors are told apart.

use std::error::Error;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use crate::fault::{Fault, FaultKind, ZoneCure};

pub fn classify<E: ProvideErrorMetadata + Error + 'static, R: std::fmt::Debug>(
    error: &SdkError<E, R>,
) -> Fault {
    if let Some(code) = error.code() {
        let message = error.message().unwrap_or_default();
        return Fault::new(kind(code, message), format!("{code}: {message}"));
    }
    // The outer errors only say "dispatch failure"; the cause is at the bottom.
    let chain = std::iter::successors(error.source(), |cause| (*cause).source());
    let causes: Vec<_> = chain.map(ToString::to_string).collect();
    let root = causes
        .iter()
        .rev()
        .find(|cause| cause.contains("AccessDenied"))
        .or(causes.last());
    let message = root.map_or_else(
        || error.to_string(),
        |root| root.lines().next().unwrap_or_default().into(),
    );
    let about_credentials = causes.iter().any(|cause| cause.contains("credential"));
    if about_credentials {
        Fault::new(
            FaultKind::NoCredentials,
            format!("no credentials: {message}"),
        )
    } else {
        Fault::new(FaultKind::Transient, message)
    }
}

fn kind(code: &str, message: &str) -> FaultKind {
    match code {
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => FaultKind::Denied,
        "AuthFailure"
        | "ExpiredToken"
        | "ExpiredTokenException"
        | "InvalidClientTokenId"
        | "UnrecognizedClientException" => FaultKind::NoCredentials,
        "TargetGroupNotFound" | "LoadBalancerNotFound" => FaultKind::NoSuchGroup,
        "ResourceNotFoundException"
        | "AWS.SimpleQueueService.NonExistentQueue"
        | "QueueDoesNotExist" => FaultKind::NoSuchStore,
        "InvalidPermission.Duplicate"
        | "InvalidPermission.NotFound"
        | "InvalidSecurityGroupRuleId.NotFound" => FaultKind::AlreadySo,
        "RulesPerSecurityGroupLimitExceeded" | "TooManyTargets" | "TooManyTargetGroups" => {
            FaultKind::Quota
        }
        "ResourceInUse" => FaultKind::InUse,
        "ValidationError" if message.contains("No active Lifecycle Action") => FaultKind::AlreadySo,
        "ValidationError" => zone_cure(message).map_or(FaultKind::Refused, FaultKind::Zone),
        "ConcurrentTagAccess" | "HealthUnavailable" | "ResourceContention" => FaultKind::Transient,
        _ if [
            "Throttl",
            "RequestLimitExceeded",
            "Internal",
            "Unavailable",
            "Timeout",
            "ServiceFailure",
        ]
        .iter()
        .any(|part| code.contains(part)) =>
        {
            FaultKind::Transient
        }
        _ => FaultKind::Refused,
    }
}

/// All of these texts mention the zone, and their cures contradict each other.
fn zone_cure(message: &str) -> Option<ZoneCure> {
    let cures = [
        ("you must specify an availability zone", ZoneCure::Own),
        ("availability zone is required", ZoneCure::OwnOrAll),
        ("must specify a valid availability zone", ZoneCure::OwnOrAll),
        (
            "cannot have its availability zone overridden",
            ZoneCure::Omit,
        ),
        ("must be 'all'", ZoneCure::All),
    ];
    let message = message.to_lowercase();
    cures
        .into_iter()
        .find(|(text, _)| message.contains(text))
        .map(|(_, cure)| cure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_zone_error_gets_its_own_cure_and_no_other_error_gets_one() {
        let cases = [
            (
                "When cross-zone load balancing is disabled on this target group, you must specify an Availability Zone for IP \
                 target '10.1.0.5' since it is outside of the VPC",
                FaultKind::Zone(ZoneCure::Own),
            ),
            (
                "The Availability Zone is required for IP address '10.1.0.5' because it is not in the VPC",
                FaultKind::Zone(ZoneCure::OwnOrAll),
            ),
            (
                "You must specify a valid Availability Zone or select 'all' for all enabled Availability zones, since the IP \
                 address '10.1.0.5' is outside the VPC",
                FaultKind::Zone(ZoneCure::OwnOrAll),
            ),
            (
                "The IP address '10.0.0.5' is within the VPC, and cannot have its Availability Zone overridden to 'all' from 'us-east-1a'",
                FaultKind::Zone(ZoneCure::Omit),
            ),
            (
                "The Availability Zone for IP address '10.1.0.5' must be 'all' for Application Load Balancer target groups, when \
                 not within the VPC",
                FaultKind::Zone(ZoneCure::All),
            ),
            (
                "The Availability Zone 'us-east-9z' is not valid",
                FaultKind::Refused,
            ),
            (
                "No active Lifecycle Action found with instance ID i-1",
                FaultKind::AlreadySo,
            ),
        ];
        for (message, expected) in cases {
            assert_eq!(kind("ValidationError", message), expected, "{message}");
        }
    }
}
