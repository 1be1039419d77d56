//! What the tool refuses in a file, though a stored document may hold it.

use super::binding;
use super::groups::{creating, group};
use crate::binding::{GroupProtocol, Refusal, read_all, read_stored};

/// What the tool says of a text that is valid as a stored document.
fn objection(text: &str) -> Option<String> {
    binding(text);
    let document = read_all(text).remove(0).unwrap();
    document.fit_to_store().err().map(|flaw| flaw.to_string())
}

#[test]
fn a_path_must_be_printable_ascii() {
    for path in ["/santé", r#""/a\x7f""#, r#""/a\x01""#] {
        assert_eq!(
            objection(&creating("HTTP", &format!("path: {path}"))).unwrap(),
            "line 9: targetGroups[0].create.healthCheck.path: \
             AWS takes printable ASCII only; percent-encode the rest"
        );
    }
    assert_eq!(
        objection(&creating("HTTP", "path: '/sant%C3%A9?a=1&b=~'")),
        None
    );
}

#[test]
fn a_geneve_group_has_one_matcher() {
    let of = |protocol, codes| {
        objection(&creating(
            protocol,
            &format!("protocol: HTTP, matcher: '{codes}'"),
        ))
    };
    for codes in ["200", "200-299", "200,399"] {
        let message = of("GENEVE", codes).unwrap();
        assert!(
            message.contains("healthCheck.matcher: AWS takes only 200-399"),
            "{message}"
        );
        assert_eq!(of("TCP", codes), None);
    }
    assert_eq!(of("GENEVE", "200-399"), None);
    assert_eq!(of("GENEVE", "200 - 399"), None);
}

#[test]
fn a_stored_group_loses_only_the_refused_settings() {
    let with = |rest| group("GENEVE", &format!("protocol: HTTP, interval: 20, {rest}"));
    for (written, kept, refusals) in [
        (
            "path: /é, matcher: 200",
            "",
            &[Refusal::Path, Refusal::GeneveMatcher][..],
        ),
        (
            "path: /é, matcher: 200-399",
            "matcher: 200-399",
            &[Refusal::Path],
        ),
        (
            "path: /a, matcher: 200",
            "path: /a",
            &[Refusal::GeneveMatcher],
        ),
        ("path: /a", "path: /a", &[]),
    ] {
        assert_eq!(
            with(written).without_refused(),
            (with(kept), refusals.to_vec())
        );
    }
}

#[test]
fn an_ampersand_is_refused_only_for_a_group_peer() {
    let text = |key: &str, peers: &str| {
        format!("name: web\nmembers: []\n{key}:\n- protocol: all\n  {peers}\n  description: R&D")
    };
    for (key, peers) in [
        ("ingress", "from: sg-1"),
        ("egress", "to: [pl-1, 111122223333/sg-1]"),
    ] {
        let message = objection(&text(key, peers)).unwrap();
        assert!(message.starts_with(&format!("line 6: {key}[0].description: AWS refuses `&`")));
    }
    assert_eq!(
        objection(&text("ingress", "from: [10.0.0.1, pl-1, {dns: a.test}]")),
        None
    );

    let mixed = binding(&text("ingress", "from: [10.0.0.1, sg-1]"));
    let (_, entry) = mixed.rules().next().unwrap();
    let refusals: Vec<_> = entry
        .fixed_peers()
        .map(|peer| entry.refusal(peer))
        .collect();
    assert_eq!(refusals, [None, Some(Refusal::GroupDescription)]);
}

#[test]
fn a_quic_group_is_refused_whether_it_is_created_or_used() {
    for (word, protocol) in [
        ("QUIC", GroupProtocol::Quic),
        ("TCP_QUIC", GroupProtocol::TcpQuic),
    ] {
        let why = protocol.refusal().unwrap().to_string();
        assert_eq!(
            why,
            "protocol: QUIC targets need a server id, which lbsync cannot give"
        );
        assert!(
            read_stored("web", &creating(word, ""))
                .unwrap_err()
                .ends_with(&why)
        );
    }
    assert_eq!(GroupProtocol::TcpUdp.refusal(), None);
}

#[test]
fn aliases_count_towards_the_size_of_a_file() {
    let text = |aliases: usize| {
        format!(
            "name: web\ntargetGroups: {{use: web}}\nmembers: [&a {{autoScalingGroup: {}}}{}]",
            "x".repeat(237),
            ", *a".repeat(aliases)
        )
    };
    // Each selector weighs 256 bytes.
    assert_eq!(objection(&text(1022)), None);
    assert_eq!(
        objection(&text(1024)).unwrap(),
        "line 1: with its aliases written out, the document is larger than 256 KB"
    );
    assert!(
        read_stored("web", &text(4096))
            .unwrap_err()
            .contains("aliases expand")
    );
}
