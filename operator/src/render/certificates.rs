//! From references to TLS Secrets to the certificates that a fleet serves.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use rota_protocol::config::{Certificate, Listener};

use super::pem::{TLS_SECRET_TYPE, TlsSecret};
use crate::resources::{Key, Problem, Reason, Table};

type ByName = BTreeMap<String, Certificate>;

/// The certificate in the Secret that `field` names.
pub fn look_up<'a>(secrets: &'a Table<TlsSecret>, key: &Key, field: &str) -> Result<&'a Certificate, Problem> {
    let Some(secret) = secrets.get(key) else {
        let message = format!("{field}: there is no Secret {key} of type {TLS_SECRET_TYPE}");
        return Err(Problem::new(Reason::CertificateNotFound, message));
    };
    let invalid = |why| Problem::new(Reason::CertificateInvalid, format!("{field}: the Secret {key} is bad: {why}"));
    secret.0.as_ref().map_err(invalid)
}

/// The certificates of one fleet.
pub struct Certificates<'a> {
    secrets: &'a Table<TlsSecret>,
    /// Those that the fleet serves now. They are fetched only if a Secret is bad.
    running: LazyCell<ByName, Box<dyn FnOnce() -> ByName + 'a>>,
    used: ByName,
}

impl<'a> Certificates<'a> {
    pub fn new(secrets: &'a Table<TlsSecret>, running: impl FnOnce() -> ByName + 'a) -> Self {
        Self { secrets, running: LazyCell::new(Box::new(running)), used: ByName::new() }
    }

    /// What to serve for the Secret that `field` names. If that has turned bad, it is what the fleet serves now.
    pub fn find(&self, key: &Key, field: &str, problems: &mut Vec<Problem>) -> Option<Certificate> {
        let mut problem = match look_up(self.secrets, key, field) {
            Ok(certificate) => return Some(certificate.clone()),
            Err(problem) => problem,
        };
        let is_there = problem.reason == Reason::CertificateInvalid;
        let last_good = is_there.then(|| self.running.get(&key.to_string()).cloned()).flatten();
        if last_good.is_some() {
            problem.message.push_str("; its last good certificate is still served");
        }
        problems.push(problem);
        last_good
    }

    /// Puts a certificate into the fleet's config.
    pub fn serve(&mut self, key: &Key, certificate: Certificate) {
        self.used.insert(key.to_string(), certificate);
    }

    /// Serves the default certificates that `listeners` name, and takes the name from those that have none to serve.
    /// There is no verdict if they name none.
    pub fn serve_defaults(&mut self, listeners: &mut [Listener]) -> Option<Vec<Problem>> {
        let mut verdict = None;
        for (index, listener) in listeners.iter_mut().enumerate() {
            let Some(key) = listener.default_certificate.take().as_deref().map(Key::parse) else { continue };
            let field = format!("spec.listeners[{index}].defaultCertificateRef");
            if let Some(certificate) = self.find(&key, &field, verdict.get_or_insert_default()) {
                self.serve(&key, certificate);
                listener.default_certificate = Some(key.to_string());
            }
        }
        verdict
    }

    pub fn into_used(self) -> ByName {
        self.used
    }
}
