//! A filter of any type, with its state for one request. Every hook is called from here, so that no
//! panic gets past.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use super::builtin::DecodeError;
use super::message::{BodyUse, CheckedAnswer};
use super::{
    Answer, Attempt, Error, Failure, Filter, FilterError, Request, Response, Result, Summary,
};

/// A [`Filter`] of any type.
pub trait AnyFilter: Send + Sync {
    /// Makes the state for a request.
    fn start(self: Arc<Self>) -> Box<dyn Hooks>;

    /// Makes the state for a request that has come from another worker.
    fn resume(self: Arc<Self>, saved: &[u8]) -> Result<Box<dyn Hooks>>;
}

impl<F: Filter> AnyFilter for F {
    fn start(self: Arc<Self>) -> Box<dyn Hooks> {
        Box::new(WithState {
            filter: self,
            state: F::State::default(),
        })
    }

    fn resume(self: Arc<Self>, saved: &[u8]) -> Result<Box<dyn Hooks>> {
        Ok(Box::new(WithState {
            state: self.restore(saved)?,
            filter: self,
        }))
    }
}

type RequestFuture<'a> = Pin<Box<dyn Future<Output = Result<Option<Answer>>> + Send + 'a>>;

/// The hooks of [`Filter`], bound to the state of one request.
pub trait Hooks: Send {
    fn request<'a>(&'a mut self, request: &'a mut Request) -> RequestFuture<'a>;
    fn choose_backend(&mut self, request: &Request, attempt: &mut Attempt) -> Result<()>;
    fn upstream_request(&mut self, request: &mut Request, backend: SocketAddr) -> Result<()>;
    fn response(&mut self, request: &Request, response: &mut Response) -> Result<()>;
    fn body(&mut self, input: &mut &[u8], output: &mut Vec<u8>) -> Result<()>;
    fn end_of_body(&mut self, output: &mut Vec<u8>) -> Result<()>;
    fn failure(&mut self, request: &Request, failure: &Failure) -> Result<Option<Answer>>;
    fn log(&mut self, request: &Request, summary: &Summary);
    fn memory(&self) -> usize;
    fn save(&self) -> Option<Vec<u8>>;
}

struct WithState<F: Filter> {
    filter: Arc<F>,
    state: F::State,
}

impl<F: Filter> Hooks for WithState<F> {
    fn request<'a>(&'a mut self, request: &'a mut Request) -> RequestFuture<'a> {
        Box::pin(self.filter.request(&mut self.state, request))
    }

    fn choose_backend(&mut self, request: &Request, attempt: &mut Attempt) -> Result<()> {
        self.filter
            .choose_backend(&mut self.state, request, attempt)
    }

    fn upstream_request(&mut self, request: &mut Request, backend: SocketAddr) -> Result<()> {
        self.filter
            .upstream_request(&mut self.state, request, backend)
    }

    fn response(&mut self, request: &Request, response: &mut Response) -> Result<()> {
        self.filter.response(&mut self.state, request, response)
    }

    fn body(&mut self, input: &mut &[u8], output: &mut Vec<u8>) -> Result<()> {
        self.filter.body(&mut self.state, input, output)
    }

    fn end_of_body(&mut self, output: &mut Vec<u8>) -> Result<()> {
        self.filter.end_of_body(&mut self.state, output)
    }

    fn failure(&mut self, request: &Request, failure: &Failure) -> Result<Option<Answer>> {
        self.filter.failure(&mut self.state, request, failure)
    }

    fn log(&mut self, request: &Request, summary: &Summary) {
        self.filter.log(&mut self.state, request, summary);
    }

    fn memory(&self) -> usize {
        self.filter.memory(&self.state)
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.filter.save(&self.state)
    }
}

/// Turns a panic into an error.
pub fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(format!("it panicked: {}", text.unwrap_or("without a message")).into())
    })
}

/// One filter of one request.
pub struct Stage {
    pub name: &'static str,
    pub state: State,
    pub body_use: BodyUse,
}

pub enum State {
    /// No hook has been called yet.
    New(Arc<dyn AnyFilter>),
    Running(Box<dyn Hooks>),
    Failed,
}

impl Stage {
    pub fn new(name: &'static str, filter: Arc<dyn AnyFilter>) -> Self {
        Self {
            name,
            state: State::New(filter),
            body_use: BodyUse::None,
        }
    }

    /// Calls a hook. A filter that has failed before is skipped, and gives `T`'s default.
    pub fn call<T: Default>(
        &mut self,
        hook: impl FnOnce(&mut dyn Hooks) -> Result<T>,
    ) -> Result<T, FilterError> {
        let result = catch_panic(|| {
            if let State::New(filter) = &self.state {
                self.state = State::Running(filter.clone().start());
            }
            match &mut self.state {
                State::Running(hooks) => hook(&mut **hooks),
                _ => Ok(T::default()),
            }
        });
        result.map_err(|cause| self.fail(&cause))
    }

    /// Returns what the filter's state holds. A panic counts as nothing.
    pub fn memory(&self) -> usize {
        match &self.state {
            State::Running(hooks) => catch_panic(|| Ok(hooks.memory())).unwrap_or(0),
            State::New(_) | State::Failed => 0,
        }
    }

    /// Calls the one hook that can wait.
    pub async fn request(
        &mut self,
        request: &mut Request<'_>,
    ) -> Result<Option<CheckedAnswer>, FilterError> {
        self.call(|_| Ok(()))?;
        let State::Running(hooks) = &mut self.state else {
            return Ok(None);
        };
        let result = {
            let mut hook =
                pin!(async { hooks.request(request).await?.map(Answer::check).transpose() });
            poll_fn(|cx| {
                catch_panic(|| Ok(hook.as_mut().poll(cx)))
                    .unwrap_or_else(|panic| Poll::Ready(Err(panic)))
            })
            .await
        };
        result.map_err(|cause| self.fail(&cause))
    }

    fn fail(&mut self, cause: &Error) -> FilterError {
        self.state = State::Failed;
        if cause.is::<DecodeError>() {
            FilterError::BadContentEncoding(cause.to_string().into())
        } else {
            FilterError::Failed {
                name: self.name,
                cause: cause.to_string().into(),
            }
        }
    }
}
