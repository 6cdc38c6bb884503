//! Chooses the certificates that a fleet serves, for the Secrets that routes and listeners name.

pub mod self_signed;

use std::cell::{Cell, LazyCell};
use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use rota_protocol::config;
use rota_protocol::release::fingerprint;

use self::self_signed::SELF_SIGNED;
use super::encoded::encoded_size;
use crate::model::{Certificate, CoreObjects, Diagnostic, KeyPair, Listener};
use crate::resources::{Key, Reason};

/// Certificates by their names in a config.
type ByName = BTreeMap<String, config::Certificate>;

/// A certificate that is kept after its Secret has changed is named `NAMESPACE/NAME@FINGERPRINT`,
/// since other routes may be served with the Secret's new certificate.
const KEPT_SEPARATOR: char = '@';

/// Returns the Secret that a certificate in a running config came from.
pub fn secret_of(name: &str) -> Option<Key> {
    if name == SELF_SIGNED {
        return None;
    }
    let secret = name
        .split_once(KEPT_SEPARATOR)
        .map_or(name, |(secret, _)| secret);
    Some(Key::parse(secret))
}

/// Returns the certificate and key in a Secret.
pub fn key_pair_in<'a>(core: &'a CoreObjects, key: &Key) -> Result<&'a KeyPair, (Reason, String)> {
    let Some(secret) = core.tls_secret(key) else {
        return Err((
            Reason::CertificateNotFound,
            format!("there is no Secret {key}"),
        ));
    };
    let invalid = |why| {
        (
            Reason::CertificateInvalid,
            format!("the Secret {key} is bad: {why}"),
        )
    };
    secret.0.as_ref().map_err(invalid)
}

/// A certificate that can be served for a route or a listener.
pub struct Selected {
    /// The name in a config.
    pub name: String,
    pub pair: KeyPair,
    /// Whether its names and dates are right for the hosts that it was selected for.
    pub is_valid: bool,
}

/// The certificates of one fleet, while its config is being built.
pub struct Certificates<'a> {
    core: &'a CoreObjects,
    now: Timestamp,
    /// The certificates of the fleet's running config. They are fetched only when needed.
    running: LazyCell<ByName, Box<dyn FnOnce() -> ByName + 'a>>,
    served: BTreeMap<String, KeyPair>,
    next_change: Cell<Option<Timestamp>>,
}

impl<'a> Certificates<'a> {
    pub fn new(
        core: &'a CoreObjects,
        now: Timestamp,
        running: impl FnOnce() -> ByName + 'a,
    ) -> Self {
        Self {
            core,
            now,
            running: LazyCell::new(Box::new(running)),
            served: BTreeMap::new(),
            next_change: Cell::new(None),
        }
    }

    /// Returns the certificate to serve on `hosts`, and what is wrong with the one in the Secret.
    /// If the Secret is bad, or its certificate has the wrong names or dates, the fleet keeps the
    /// last good certificate that it had from that Secret.
    pub fn select(
        &self,
        wanted: &Certificate,
        hosts: &[String],
    ) -> (Option<Selected>, Option<Diagnostic>) {
        let secret = &wanted.secret;
        let (current, reason, mut message) = match key_pair_in(self.core, secret) {
            Ok(pair) => {
                let result = self.check(pair, hosts);
                let current = Selected {
                    name: wanted.name(),
                    pair: pair.clone(),
                    is_valid: result.is_ok(),
                };
                let Err((reason, why)) = result else {
                    return (Some(current), None);
                };
                (
                    Some(current),
                    reason,
                    format!("the certificate in the Secret {secret} {why}"),
                )
            }
            Err((reason, message)) => (None, reason, message),
        };
        let kept = self.last_good(wanted, hosts, reason);
        if kept.is_some() {
            message.push_str("; its last good certificate is still served");
        }
        let diagnostic = Diagnostic::new(&wanted.origin, &wanted.field, reason, message);
        (kept.or(current), Some(diagnostic))
    }

    /// Returns the running certificate to keep, given the `reason` why the Secret's is not usable.
    fn last_good(
        &self,
        wanted: &Certificate,
        hosts: &[String],
        reason: Reason,
    ) -> Option<Selected> {
        let name = wanted.name();
        match reason {
            Reason::CertificateNotFound => None,
            Reason::CertificateInvalid => self
                .running_from(&name, hosts)
                .min_by_key(|kept| !kept.is_valid),
            _ => {
                let mut kept = self.running_from(&name, hosts).find(|kept| kept.is_valid)?;
                let fingerprint = fingerprint(kept.pair.certificate.chain.as_bytes());
                kept.name = format!("{name}{KEPT_SEPARATOR}{fingerprint}");
                Some(kept)
            }
        }
    }

    /// Returns the running certificate called `name`, and those kept from the same Secret.
    fn running_from(&self, name: &str, hosts: &[String]) -> impl Iterator<Item = Selected> {
        let prefix = format!("{name}{KEPT_SEPARATOR}");
        let kept = self.running.range(prefix.clone()..);
        let kept = kept.take_while(move |(name, _)| name.starts_with(&prefix));
        let all = self.running.get_key_value(name).into_iter().chain(kept);
        all.map(move |(name, certificate)| {
            let pair = KeyPair::from(certificate.clone());
            Selected {
                name: name.clone(),
                is_valid: self.check(&pair, hosts).is_ok(),
                pair,
            }
        })
    }

    /// Checks names and dates, and records when the outcome may next change.
    fn check(&self, pair: &KeyPair, hosts: &[String]) -> Result<(), (Reason, String)> {
        let times = [self.next_change.get(), pair.next_change(self.now)];
        self.next_change.set(times.into_iter().flatten().min());
        pair.check(hosts.iter().map(String::as_str), self.now)
    }

    /// Whether a client of `host` would accept the names and dates of the certificate that is
    /// served as `name`.
    pub fn is_valid_for(&self, name: &str, host: &str) -> bool {
        self.served
            .get(name)
            .is_some_and(|pair| pair.check([host], self.now).is_ok())
    }

    /// Puts a certificate into the fleet's config.
    pub fn serve(&mut self, selected: Selected) {
        self.served.insert(selected.name, selected.pair);
    }

    /// Serves the fleet's running self-signed certificate, so that a new operator does not change
    /// the config. If it has none, serves `new`.
    pub fn serve_self_signed(&mut self, new: &config::Certificate) {
        let certificate = self.running.get(SELF_SIGNED).unwrap_or(new).clone();
        self.served
            .insert(SELF_SIGNED.to_owned(), certificate.into());
    }

    /// Serves each listener's default certificate, and names it in the listener's config if there
    /// is one to serve. Returns what is wrong with them, or `None` if no listener asks for one.
    pub fn serve_defaults(&mut self, listeners: &mut [Listener]) -> Option<Vec<Diagnostic>> {
        let mut diagnostics: Option<Vec<_>> = None;
        for listener in listeners {
            listener.config.default_certificate = None;
            let Some(wanted) = &listener.default_certificate else {
                continue;
            };
            let (selected, diagnostic) = self.select(wanted, &[]);
            diagnostics.get_or_insert_default().extend(diagnostic);
            if let Some(selected) = selected {
                listener.config.default_certificate = Some(selected.name.clone());
                self.serve(selected);
            }
        }
        diagnostics
    }

    /// Returns when one of the certificates that were checked next becomes valid or expires.
    pub fn next_change(&self) -> Option<Timestamp> {
        self.next_change.get()
    }

    /// Returns the bytes that the certificates served so far take in a config.
    pub fn size(&self) -> usize {
        let entries = self.served.iter();
        entries
            .map(|(name, pair)| encoded_size(&(name, &pair.certificate)))
            .sum()
    }

    pub fn into_served(self) -> ByName {
        self.served
            .into_iter()
            .map(|(name, pair)| (name, pair.certificate))
            .collect()
    }
}
