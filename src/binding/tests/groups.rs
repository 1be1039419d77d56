//! The options of a target group, and the limits of its health check.

use super::{binding, flaw};

#[test]
fn min_healthy_is_a_count_beside_use_or_create() {
    let text = |entry: &str| format!("name: web\nmembers: []\ntargetGroups: {{{entry}}}");
    let count = |entry: &str| binding(&text(entry)).target_groups()[0].min_healthy;
    assert_eq!(count("use: web"), None);
    assert_eq!(count("use: web, minHealthy: 3"), Some(3));
    assert_eq!(
        count("create: {name: a, protocol: TCP, port: 80, vpc: vpc-1}, minHealthy: '2'"),
        Some(2)
    );
    for wrong in ["-1", "50%", "1.5"] {
        let message = flaw(&text(&format!("use: web, minHealthy: {wrong}"))).message;
        assert!(
            message.starts_with("targetGroups[0].minHealthy: "),
            "{message}"
        );
    }
}
