//! Turns the error of a TLS handshake with a backend into a message that says how to fix it.

use rustls::{AlertDescription, CertificateError, Error};

/// Some servers close the connection without an alert when they share no cipher with the client.
#[derive(Debug, thiserror::Error)]
#[error("the backend closed the connection during the handshake")]
pub struct ClosedDuringHandshake;

const ENABLE_CIPHERS: &str = "enable TLS 1.3 on the backend, or TLS 1.2 with ECDHE and AES-GCM or \
    ChaCha20 (CBC ciphers and RSA key exchange are not supported)";

/// Describes `error`, followed by advice if its usual cause is known.
pub fn explain_error(error: &Error) -> String {
    if is_webpki_error(error, webpki::Error::UnsupportedCertVersion) {
        return "its certificate is not X.509 version 3, so it cannot be verified: issue one with a \
                subjectAltName"
            .into();
    }
    if is_webpki_error(error, webpki::Error::CaUsedAsEndEntity) {
        return "its certificate is flagged as a CA: to trust it, put that very certificate in the \
                pool's tls.caRef"
            .into();
    }
    match error {
        // In TLS 1.2, a backend also sends this alert when it requires a client certificate.
        Error::AlertReceived(AlertDescription::HandshakeFailure) => format!(
            "{error}: {ENABLE_CIPHERS}; or, if it wants a client certificate, set the pool's \
             tls.clientCertificateRef"
        ),
        Error::Other(other) if other.0.is::<ClosedDuringHandshake>() => {
            format!("{ClosedDuringHandshake}: if it does so every time, {ENABLE_CIPHERS}")
        }
        _ => match advice_for(error) {
            Some(advice) => format!("{error}: {advice}"),
            None => error.to_string(),
        },
    }
}

fn advice_for(error: &Error) -> Option<&'static str> {
    use AlertDescription::{
        CertificateRequired, InsufficientSecurity, NoApplicationProtocol, ProtocolVersion,
        UnknownCA,
    };
    use CertificateError::{BadSignature, NotValidForName, NotValidForNameContext, UnknownIssuer};

    let advice = match error {
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "name its authority in the pool's tls.caRef"
        }
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "see the pool's tls.serverName or tls.subjectAltNames"
        }
        Error::AlertReceived(CertificateRequired | UnknownCA) => {
            "see the pool's tls.clientCertificateRef"
        }
        Error::AlertReceived(NoApplicationProtocol) => "see the pool's protocol",
        Error::AlertReceived(ProtocolVersion | InsufficientSecurity)
        | Error::PeerIncompatible(_) => ENABLE_CIPHERS,
        Error::InvalidMessage(_) => "does the backend speak TLS on this port?",
        _ => return None,
    };
    Some(advice)
}

/// Returns whether `error` wraps `cause`, a webpki error for which rustls has no variant.
pub(super) fn is_webpki_error(error: &Error, cause: webpki::Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else {
        return false;
    };
    other.0.downcast_ref() == Some(&cause)
}
