//! Looks names up. A static binary has no NSS, so this follows `/etc/hosts` and `/etc/resolv.conf` itself.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_resolver::config::{self as hickory, NameServerConfig, ResolveHosts, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::{Hosts, TokioResolver, system_conf};
use rota_protocol::config;
use tokio::time::Instant;

/// An answer is kept for its TTL, within these bounds.
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(30);
/// IPv6 addresses are used only if a name has no others.
const FAMILIES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];

/// No word either way: the name may well have addresses.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(String);

pub struct Answer {
    /// In order. Empty if the name really has none.
    pub addresses: Vec<IpAddr>,
    pub valid_until: Instant,
}

pub struct Resolver {
    hosts: Hosts,
    dns: Result<Dns, NoAnswer>,
}

struct Dns {
    client: TokioResolver,
    search: Vec<Name>,
    ndots: usize,
}

impl Resolver {
    pub fn new(settings: Option<&config::Resolver>) -> Self {
        let dns = Dns::new(settings).map_err(|cause| NoAnswer(format!("there is no usable resolver: {cause}")));
        Self { hosts: Hosts::from_system().unwrap_or_default(), dns }
    }

    /// The search is done here, since it must end at the first silence. Going on to the next domain would turn an
    /// outage of the resolver into an empty answer, or into some other host's addresses.
    pub async fn resolve(&self, name: &str) -> Result<Answer, NoAnswer> {
        let failed = |cause: &dyn std::fmt::Display| NoAnswer(cause.to_string());
        let name = Name::from_ascii(name).map_err(|cause| failed(&cause))?;
        let listed = |family| self.hosts.lookup_static_host(&Query::query(name.clone(), family));
        if let Some(answer) = FAMILIES.into_iter().filter_map(listed).find_map(Answer::of) {
            return Ok(answer);
        }
        let dns = self.dns.as_ref().map_err(NoAnswer::clone)?;
        for candidate in dns.candidates(name) {
            for family in FAMILIES {
                match dns.client.lookup(candidate.clone(), family).await.map(Answer::of) {
                    Ok(Some(answer)) => return Ok(answer),
                    Err(cause) if cause.is_nx_domain() => break,
                    Err(cause) if !cause.is_no_records_found() => return Err(failed(&cause)),
                    Ok(None) | Err(_) => {}
                }
            }
        }
        Ok(Answer { addresses: Vec::new(), valid_until: Instant::now() + MIN_TTL })
    }
}

impl Dns {
    fn new(settings: Option<&config::Resolver>) -> anyhow::Result<Self> {
        let (config, mut options) = match settings {
            None => system_conf::read_system_conf()?,
            Some(settings) => {
                let search = settings.search.iter().map(Name::from_ascii).collect::<Result<_, _>>()?;
                let mut options = ResolverOpts::default();
                (options.ndots, options.timeout) = (settings.ndots.get() as usize, settings.timeout.get());
                (
                    hickory::ResolverConfig::from_parts(None, search, settings.servers.iter().map(server).collect()),
                    options,
                )
            }
        };
        options.use_hosts_file = ResolveHosts::Never;
        (options.positive_max_ttl, options.negative_max_ttl) = (Some(MAX_TTL), Some(5 * MIN_TTL));
        let (search, ndots) = (config.search().to_vec(), options.ndots);
        let client = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()).with_options(options);
        Ok(Self { client: client.build()?, search, ndots })
    }

    /// The full names to ask for, in the order of resolv.conf(5).
    fn candidates(&self, mut name: Name) -> Vec<Name> {
        let domains = if name.is_fqdn() { &[][..] } else { &self.search };
        let mut names: Vec<_> = domains.iter().filter_map(|domain| name.clone().append_domain(domain).ok()).collect();
        let position = if usize::from(name.num_labels()) > self.ndots { 0 } else { names.len() };
        name.set_fqdn(true);
        names.insert(position, name);
        names
    }
}

fn server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

impl Answer {
    fn of(lookup: Lookup) -> Option<Self> {
        let records = lookup.answers().iter();
        let mut addresses: Vec<_> = records.filter_map(|record| Some(record.data.ip_addr()?.to_canonical())).collect();
        addresses.sort();
        addresses.dedup();
        let now = Instant::now();
        let valid_until = Instant::from_std(lookup.valid_until()).clamp(now + MIN_TTL, now + MAX_TTL);
        (!addresses.is_empty()).then_some(Self { addresses, valid_until })
    }
}
