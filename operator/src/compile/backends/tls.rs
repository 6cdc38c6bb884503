//! Finds the CA and the client certificate that a backend names.

use rota_protocol::config::{BackendTls, Certificate};

use crate::compile::certificates::key_pair_in;
use crate::compile::credentials;
use crate::model::{Backend, BackendSpec, CoreObjects, Diagnostic, SecretName};
use crate::resources::CaRef;

/// Fails if either is missing or bad. Without its CA, a pool would trust the public CAs.
pub fn add_credentials(
    tls: &mut BackendTls,
    backend: &Backend,
    spec: &BackendSpec,
    core: &CoreObjects,
) -> Result<(), Vec<Diagnostic>> {
    let mut errors = Vec::new();
    for ca in &spec.cas {
        match find_ca(backend, ca, core) {
            Ok(pem) => *tls.ca.get_or_insert_default() += &pem,
            Err(error) => errors.push(error),
        }
    }
    if let Some(secret) = &spec.client_certificate {
        match find_client_certificate(backend, secret, core) {
            Ok(certificate) => tls.client_certificate = Some(certificate),
            Err(error) => errors.push(error),
        }
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(errors)
    }
}

fn find_client_certificate(
    backend: &Backend,
    secret: &SecretName,
    core: &CoreObjects,
) -> Result<Certificate, Diagnostic> {
    let field = "spec.tls.clientCertificateRef.name";
    key_pair_in(core, &secret.key(backend.namespace()))
        .map(|pair| pair.certificate.clone())
        .map_err(|(reason, message)| Diagnostic::new(&backend.origin, field, reason, message))
}

fn find_ca(backend: &Backend, ca: &CaRef, core: &CoreObjects) -> Result<String, Diagnostic> {
    credentials::find_ca(core, backend.namespace(), ca).map_err(|error| {
        let field = format_args!("spec.tls.caRef.{}", error.field);
        Diagnostic::new(&backend.origin, field, error.reason, error.message)
    })
}
