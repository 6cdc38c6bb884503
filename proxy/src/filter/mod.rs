//! Runs your own code on requests and responses. Implement [`Filter`], and build it into a
//! [`Proxy`](crate::Proxy).
//!
//! ```no_run
//! use rota_proxy::filter::{Filter, Request, Response, Result};
//!
//! #[derive(serde::Deserialize)]
//! struct Signature {
//!     text: String,
//! }
//!
//! impl Filter for Signature {
//!     type State = ();
//!
//!     fn response(&self, _: &mut (), _: &Request, response: &mut Response) -> Result<()> {
//!         response.headers_mut().set("X-Signature", &self.text)
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     rota_proxy::Proxy::new().filter::<Signature>("signature").main()
//! }
//! ```

mod body;
mod builtin;
mod catalog;
mod error;
mod headers;
mod hooks;
mod message;
mod progress;
mod run;
mod snapshot;

pub(crate) use self::body::BodyFilter;
pub(crate) use self::builtin::email_script_rule;
pub(crate) use self::catalog::{Catalog, Chain};
pub(crate) use self::error::FilterError;
pub use self::headers::Headers;
pub(crate) use self::message::CheckedAnswer;
pub use self::message::{Answer, Request, Response};
pub use self::progress::{Attempt, Failure, Summary};
pub(crate) use self::run::FilterRun;
pub(crate) use self::snapshot::{BodyFilterSnapshot, FilterRunSnapshot};

/// Why a hook has failed. It goes into the log, and never to the client.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What a hook returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Hooks into the requests of a rule. Each has a default that changes nothing.
///
/// A request passes its rule's filters in order, and the response passes them in reverse. A hook
/// that returns an error or panics fails that request alone: with a 500, or by cutting a response
/// that has begun. That filter is then not called again for that request.
///
/// Hooks run on the threads that serve all clients, so they must not block. Only
/// [`request`](Self::request) can wait.
#[allow(unused_variables)]
pub trait Filter: Send + Sync + 'static {
    /// What the filter keeps for one request, from hook to hook.
    type State: Default + Send + 'static;

    /// The request's head has been read, and its rule has let it in and made its own changes. If
    /// this returns an [`Answer`], the later filters and the backend do not get the request.
    fn request(
        &self,
        state: &mut Self::State,
        request: &mut Request,
    ) -> impl Future<Output = Result<Option<Answer>>> + Send {
        async { Ok(None) }
    }

    /// An endpoint is about to be chosen, for the first attempt or for a retry.
    fn choose_backend(
        &self,
        state: &mut Self::State,
        request: &Request,
        attempt: &mut Attempt,
    ) -> Result<()> {
        Ok(())
    }

    /// The request is about to be sent to `backend`. Changes last for this attempt alone.
    fn upstream_request(
        &self,
        state: &mut Self::State,
        request: &mut Request,
        backend: std::net::SocketAddr,
    ) -> Result<()> {
        Ok(())
    }

    /// The final response's head is about to be sent. It may be a backend's, a filter's or the
    /// proxy's own, so this can be the first hook that is called.
    fn response(
        &self,
        state: &mut Self::State,
        request: &Request,
        response: &mut Response,
    ) -> Result<()> {
        Ok(())
    }

    /// Some of the body has arrived, after [`Response::change_body`] or [`Response::watch_body`].
    ///
    /// Take any number of bytes off the front of `input`, and append to `output` what stands for
    /// them. Once that has been sent on, this is called again with the rest. So a filter that makes
    /// a lot out of a little should take a little at a time.
    fn body(&self, state: &mut Self::State, input: &mut &[u8], output: &mut Vec<u8>) -> Result<()> {
        output.extend_from_slice(std::mem::take(input));
        Ok(())
    }

    /// [`body`](Self::body) has taken the last byte. This is not called for a body that is cut
    /// short.
    fn end_of_body(&self, state: &mut Self::State, output: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// The proxy refuses the request, or cannot complete it. Unless a response has begun, the first
    /// [`Answer`] that a filter returns takes the place of the proxy's own.
    fn failure(
        &self,
        state: &mut Self::State,
        request: &Request,
        failure: &Failure,
    ) -> Result<Option<Answer>> {
        Ok(None)
    }

    /// The request has ended, in whatever way.
    fn log(&self, state: &mut Self::State, request: &Request, summary: &Summary) {}

    /// The request is about to wait. Return how many bytes `state` holds on the heap, if that can be
    /// many. They count towards the client's share of the pod's memory.
    fn memory(&self, state: &Self::State) -> usize {
        0
    }

    /// The request may be about to move to another worker, which may run another release. Return
    /// what [`restore`](Self::restore) needs there. The request may also stay, so change nothing.
    ///
    /// `None` keeps the request, and its connection, on this worker for now. That is the default,
    /// unless `State` has no size.
    fn save(&self, state: &Self::State) -> Option<Vec<u8>> {
        (size_of::<Self::State>() == 0).then(Vec::new)
    }

    /// A request has come from another worker, with what [`save`](Self::save) returned there. An
    /// error leaves the request with that worker, and so may other causes.
    fn restore(&self, saved: &[u8]) -> Result<Self::State> {
        if size_of::<Self::State>() > 0 {
            return Err("it has a state, and no `restore`".into());
        }
        Ok(Self::State::default())
    }
}
