//! Authentication. Whatever goes wrong here refuses the request.

mod basic;
mod external;
mod hashing;
mod passwords;

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use rota_protocol::config::{self, BasicAuth, Satisfy};

pub use self::basic::Credentials;
use self::external::External;
use super::variables::Variables;
use crate::upstream::pool::Registry;

/// A rule's ways of authenticating a client.
pub struct Auth {
    basic: Option<BasicAuth>,
    external: Option<External>,
    satisfy: Satisfy,
}

/// What an auth service has sent with its decision.
#[derive(Clone, Default)]
pub struct Grant {
    /// For the backend.
    pub headers: Vec<(String, Vec<u8>)>,
    /// The values of `Set-Cookie`, for the client.
    pub cookies: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    /// Has the values of `WWW-Authenticate`.
    #[error("the client is not authenticated")]
    Unauthenticated(Vec<Vec<u8>>),
    #[error("the auth service has refused the request")]
    Forbidden,
    #[error("the auth service has failed: {0}")]
    Failed(String),
    #[error("too many passwords are waiting to be checked")]
    Busy,
}

#[derive(Clone, Default)]
pub struct Decision {
    pub refusal: Option<Refusal>,
    pub grant: Grant,
}

impl Auth {
    /// Returns `None` if the rule asks for no authentication. Its pool must be in `pools`, or the
    /// service counts as failed.
    pub fn of(rule: &config::Rule, pools: &Registry) -> Option<Arc<Self>> {
        let auth = Self {
            basic: rule.basic_auth.as_deref().cloned(),
            external: rule
                .external_auth
                .as_deref()
                .map(|it| External::new(it, pools)),
            satisfy: rule.satisfy,
        };
        (auth.basic.is_some() || auth.external.is_some()).then(|| Arc::new(auth))
    }

    pub fn is_satisfied_by_any(&self) -> bool {
        self.satisfy == Satisfy::Any
    }

    pub fn external(&self) -> Option<&config::ExternalAuth> {
        Some(&self.external.as_ref()?.settings)
    }

    /// Checks the password first, and then asks the service if that is still needed.
    pub fn check(
        self: &Arc<Self>,
        variables: &Variables,
    ) -> impl Future<Output = Decision> + use<> {
        let auth = self.clone();
        let client = variables.client;
        let credentials = auth
            .basic
            .as_ref()
            .and_then(|_| Credentials::of(variables.request));
        let question = auth
            .external
            .as_ref()
            .map(|external| external.prepare(variables));
        async move {
            let mut refusal = None;
            if let Some(basic) = &auth.basic {
                refusal = basic::check(basic, credentials, client).await.err();
            }
            let is_decided =
                auth.basic.is_some() && refusal.is_none() == auth.is_satisfied_by_any();
            let (Some(external), Some(question), false) = (&auth.external, question, is_decided)
            else {
                return Decision {
                    refusal,
                    ..Decision::default()
                };
            };
            let mut decision = external.ask(question).await;
            // A client that could still pass with a password has to be told so.
            match (&mut decision.refusal, refusal) {
                (Some(Refusal::Unauthenticated(all)), Some(Refusal::Unauthenticated(basic))) => {
                    all.extend(basic);
                }
                (Some(last @ Refusal::Forbidden), Some(first)) => *last = first,
                _ => {}
            }
            decision
        }
    }
}

/// The key of a cache. It reveals no credential, and no two lists of parts have the same.
type Digest = [u8; 32];

fn digest_of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&part.len().to_le_bytes());
        context.update(part);
    }
    let mut digest = Digest::default();
    digest.copy_from_slice(context.finish().as_ref());
    digest
}
