//! DNS look-ups, with nothing cached between them.

use std::net::IpAddr;
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::ResponseCode;
use hickory_resolver::proto::rr::{Name, RecordType};

use crate::fault::{Fault, FaultKind, Lookup};
use crate::ids::Family;
use crate::snapshot::Question;

pub async fn resolve(question: &Question, patience: Duration) -> Lookup<Vec<IpAddr>> {
    match tokio::time::timeout(patience, ask(question, patience))
        .await
        .unwrap_or(Err(NetError::Timeout))
    {
        Ok(addresses) => Ok(addresses),
        Err(NetError::Dns(DnsError::NoRecordsFound(none)))
            if none.response_code == ResponseCode::NoError =>
        {
            Ok(Vec::new())
        }
        Err(NetError::Timeout) => Err(Fault::new(
            FaultKind::Silent,
            "the nameserver did not answer in time",
        )),
        Err(error) if error.is_nx_domain() => Err(Fault::new(
            FaultKind::Refused,
            "the name does not exist (NXDOMAIN)",
        )),
        Err(error) => Err(Fault::new(FaultKind::Transient, error.to_string())),
    }
}

async fn ask(question: &Question, patience: Duration) -> Result<Vec<IpAddr>, NetError> {
    let mut builder = match question.nameserver {
        Some(address) => {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server
                .connections
                .iter_mut()
                .for_each(|connection| connection.port = address.port());
            TokioResolver::builder_with_config(
                ResolverConfig::from_name_servers(vec![server]),
                TokioRuntimeProvider::default(),
            )
        }
        None => TokioResolver::builder_tokio()?,
    };
    let options = builder.options_mut();
    (options.timeout, options.use_hosts_file) = (patience, ResolveHosts::Never);
    let kind = if question.family == Family::Ipv4 {
        RecordType::A
    } else {
        RecordType::AAAA
    };
    // As text, the name would be held to IDNA's rules, which forbid an underscore. It is also
    // absolute this way, so search domains cannot turn a missing name into some other host.
    let name = Name::from_labels(question.name.split('.').map(str::as_bytes))?;
    let lookup = builder.build()?.lookup(name, kind).await?;
    Ok(lookup
        .answers()
        .iter()
        .filter_map(|record| record.data.ip_addr())
        .filter(|address| Family::of(*address) == question.family)
        .collect())
}
