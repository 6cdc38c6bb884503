//! The annotations for a Service's pool.

use rota_protocol::config::{
    Algorithm, HashOn, IdempotenceRule, LoadBalancing, PoolProtocol, Retries, Timeouts,
};
use rota_protocol::units::{Count, MI, Size, Timeout};

use super::{PREFIX, Reader, values};
use crate::resources::Reason;

/// How long a connection that is passed through may be idle, unless an annotation says otherwise.
const PASSTHROUGH_TIMEOUT: Timeout = Timeout::seconds(3600);

#[derive(Clone, Default, PartialEq)]
pub struct BackendSettings {
    pub protocol: PoolProtocol,
    pub has_tls: bool,
    pub tls: TlsSettings,
    pub host: Option<String>,
    pub buffers_requests: bool,
    pub uses_cluster_ip: bool,
    pub load_balancing: LoadBalancing,
    pub timeouts: Timeouts,
    pub retries: Retries,
    pub idempotence: Vec<IdempotenceRule>,
}

#[derive(Clone, Default, PartialEq)]
pub struct TlsSettings {
    /// The Secret with the CAs, and perhaps with a client certificate.
    pub secret: Option<String>,
    pub verifies: bool,
    pub server_name: Option<String>,
}

impl Reader<'_> {
    pub(super) fn read_backend(&mut self) {
        self.read_connections();
        self.read_retries();
        self.read_balancing();
        let backend = &mut self.result.backend;
        if self
            .policies
            .rule
            .mirrors
            .iter()
            .any(|mirror| !mirror.skip_body)
        {
            backend.retries.replay_buffer = Size::new(MI);
        }
        if self.result.routing.is_passthrough {
            backend.protocol = PoolProtocol::default();
            backend.has_tls = false;
            backend.timeouts.tunnel.get_or_insert(PASSTHROUGH_TIMEOUT);
        }
        self.read_tls();
    }

    fn read_tls(&mut self) {
        const SECRET: &str = "proxy-ssl-secret";
        if self.has(SECRET) {
            self.restrict_host(SECRET, format!("{PREFIX}{SECRET}"));
        } else if self.result.backend.has_tls {
            self.refuse_without(SECRET, &["proxy-ssl-verify"]);
        }
        if self.result.backend.has_tls {
            self.result.backend.tls = TlsSettings {
                secret: self.object_name(SECRET),
                verifies: self.required("proxy-ssl-verify", values::on_or_off) == Some(true),
                server_name: self.required("proxy-ssl-name", values::server_name),
            };
        }
    }

    fn read_balancing(&mut self) {
        let is_round_robin = self.optional("load-balance", values::one_of(["round_robin", "ewma"]))
            == Some("round_robin");
        let hash_on = self
            .optional("upstream-hash-by", values::request_template)
            .map(|key| {
                let has_subsets = self.is_on("upstream-hash-by-subset");
                let size = self
                    .optional("upstream-hash-by-subset-size", values::count)
                    .filter(|size| *size > 0);
                HashOn {
                    key: Some(key),
                    spread: has_subsets.then(|| Count::new(size.unwrap_or(3).min(1024))),
                    ..HashOn::default()
                }
            });
        let algorithm = match hash_on {
            Some(_) => Algorithm::ConsistentHash,
            None if is_round_robin => Algorithm::RoundRobin,
            None => Algorithm::default(),
        };
        self.result.backend.load_balancing = LoadBalancing { algorithm, hash_on };
        self.result.backend.uses_cluster_ip = self.is_on("service-upstream");
    }

    /// Rota has one timeout for both reading and sending, and uses the longer of the two. If the
    /// send timeout is unset, only the read timeout counts.
    fn read_connections(&mut self) {
        let [connect, read, send] = ["connect", "read", "send"].map(|what| {
            let name = format!("proxy-{what}-timeout");
            let has_unit = self
                .unread
                .get(name.as_str())
                .is_some_and(|value| value.ends_with('s'));
            let timeout = self.optional(&name, values::seconds);
            if has_unit && timeout.is_some() {
                let why =
                    "ingress-nginx ignores a value with a unit, and Rota honours it: remove the s";
                self.result
                    .differences
                    .push(format!("{}: {why}", self.field(&name)));
            }
            timeout
        });
        let defaults = Timeouts::default();
        let read = read.or(send.and(Some(defaults.response)));
        let response = read.max(send);
        let (protocol, has_tls) = self
            .required("backend-protocol", values::protocol)
            .unwrap_or_default();
        let buffering = self.optional("proxy-request-buffering", values::on_or_off);
        self.result.backend = BackendSettings {
            protocol,
            has_tls,
            host: self.required("upstream-vhost", values::host),
            buffers_requests: buffering != Some(false) && protocol != PoolProtocol::Http2,
            timeouts: Timeouts {
                connect: connect.unwrap_or(defaults.connect),
                response: response.unwrap_or(defaults.response),
                tunnel: response,
            },
            ..BackendSettings::default()
        };
    }

    /// As in nginx, 0 tries or 0 seconds mean no limit.
    fn read_retries(&mut self) {
        let tries = self.optional("proxy-next-upstream-tries", values::count);
        self.unread
            .retain(|name, value| (*name, *value) != ("proxy-next-upstream-timeout", "0"));
        let deadline = self.optional("proxy-next-upstream-timeout", values::seconds);
        let conditions = self.optional("proxy-next-upstream", values::retry_conditions);
        let BackendSettings {
            retries,
            idempotence,
            timeouts,
            ..
        } = &mut self.result.backend;
        retries.timeout = deadline;
        if let Some(tries) = tries {
            retries.max = Count::new(tries.wrapping_sub(1).min(100));
        }
        let Some(conditions) = conditions else { return };
        if conditions.is_off {
            retries.max = Count::new(0);
            return;
        }
        retries.on_status = conditions.statuses;
        if conditions.non_idempotent {
            idempotence.push(IdempotenceRule {
                method: None,
                prefix: None,
                idempotent: true,
            });
        }
        if !conditions.timeout {
            // With this limit, an attempt that times out leaves no time for a retry.
            let just_under = format!("{}ms", timeouts.response.get().as_millis() - 1)
                .parse()
                .ok();
            retries.timeout = deadline.into_iter().chain(just_under).min();
        }
        if !conditions.error {
            let why = "Rota retries after a connection error unless this is \"off\": add \"error\"";
            self.warn(Reason::UnsupportedAnnotation, "proxy-next-upstream", why);
        }
    }
}
