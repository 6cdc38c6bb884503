//! The filters of one request, and the order in which their hooks are called.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rota_http::{RequestHead, ResponseHead};
use tokio::sync::Mutex;
use tracing::warn;

use super::builtin::RangeCheck;
use super::hooks::Stage;
use super::message::{BodyUse, CheckedAnswer, RequestContext};
use super::{
    Answer, Attempt, BodyFilter, Chain, Failure, FilterError, Headers, Request, Response, Summary,
};
use crate::telemetry::RequestRecord;
use crate::upstream::pool::{LeaseOptions, Pool};

type RequestResult = Result<Option<CheckedAnswer>, FilterError>;

pub struct FilterRun {
    /// In the order in which the request passes them. Empty while `request_hooks` has them.
    pub(super) stages: Vec<Stage>,
    request_hooks: Option<RequestHooks>,
    context: RequestContext,
    range_check: Option<Arc<RangeCheck>>,
    /// Whether the backend is no longer sent the request's `Range`.
    pub(super) is_range_dropped: bool,
}

/// The `request` hooks, while they are running.
struct RequestHooks {
    /// Works on a copy of the head, and returns that.
    future: Pin<Box<dyn Future<Output = (RequestHead, RequestResult)> + Send>>,
    /// Shared with the future, so that the filters keep their state if it is cancelled.
    stages: Arc<Mutex<Vec<Stage>>>,
}

impl FilterRun {
    pub fn new(chain: &Chain, route: &Arc<str>, record: &RequestRecord) -> Box<Self> {
        let stages = chain
            .filters
            .iter()
            .map(|named| Stage::new(named.name, named.filter.clone()))
            .collect();
        let context = RequestContext {
            client: record.client,
            is_secure: record.is_secure,
            route: route.clone(),
        };
        Box::new(Self {
            stages,
            request_hooks: None,
            context,
            range_check: chain.range_check.clone(),
            is_range_dropped: false,
        })
    }

    /// Runs the `request` hooks, until one responds by itself. They may change `head`. Calling any
    /// other method cancels them.
    pub fn poll_request(
        &mut self,
        cx: &mut Context,
        head: &mut RequestHead,
    ) -> Poll<RequestResult> {
        let hooks = self.request_hooks.get_or_insert_with(|| {
            let stages = Arc::new(Mutex::new(std::mem::take(&mut self.stages)));
            let future = Box::pin(run_request_hooks(
                stages.clone(),
                head.clone(),
                self.context.clone(),
            ));
            RequestHooks { future, stages }
        });
        let (changed, result) = ready!(hooks.future.as_mut().poll(cx));
        *head = changed;
        self.end_request_hooks();
        Poll::Ready(result)
    }

    fn end_request_hooks(&mut self) {
        if let Some(RequestHooks { future, stages }) = self.request_hooks.take() {
            drop(future);
            self.stages = Arc::into_inner(stages)
                .map(Mutex::into_inner)
                .unwrap_or_default();
        }
    }

    /// Returns the filters, and the request as they see it.
    fn open<'a>(&'a mut self, head: &'a RequestHead) -> (&'a mut [Stage], Request<'a>) {
        self.end_request_hooks();
        (
            &mut self.stages,
            Request {
                head: Cow::Borrowed(head),
                context: &self.context,
            },
        )
    }

    pub fn choose_backend(
        &mut self,
        head: &RequestHead,
        pool: &Pool,
        options: &mut LeaseOptions,
        record: &RequestRecord,
    ) -> Result<(), FilterError> {
        options.target = None;
        let mut attempt = Attempt {
            pool,
            options,
            record,
        };
        let (stages, request) = self.open(head);
        for stage in stages {
            stage.call(|hooks| hooks.choose_backend(&request, &mut attempt))?;
        }
        Ok(())
    }

    /// Returns the head for one attempt, if that differs from `head`.
    pub fn upstream_request(
        &mut self,
        head: &RequestHead,
        backend: SocketAddr,
    ) -> Result<Option<Box<RequestHead>>, FilterError> {
        let is_range_dropped = self.is_range_dropped;
        let (stages, mut request) = self.open(head);
        for stage in stages {
            stage.call(|hooks| hooks.upstream_request(&mut request, backend))?;
        }
        if is_range_dropped {
            let fields = &mut request.head.to_mut().fields;
            fields.remove("range");
            fields.remove("if-range");
        }
        Ok(match request.head {
            Cow::Owned(changed) => Some(Box::new(changed)),
            Cow::Borrowed(_) => None,
        })
    }

    /// Tells whether the response is a part of a page that the rule rewrites. The caller then
    /// discards it, calls [`Self::drop_range`] and sends the request again. If it cannot,
    /// [`Self::response`] fails the request.
    pub fn needs_full_page(&self, request: &RequestHead, response: &ResponseHead) -> bool {
        let Some(check) = self.range_check.as_ref().filter(|_| !self.is_range_dropped) else {
            return false;
        };
        check.needs_full_page(
            Headers::of(&request.fields),
            response.status(),
            Headers::of(&response.fields),
        )
    }

    /// Leaves `Range` out of every later attempt.
    pub fn drop_range(&mut self) {
        self.is_range_dropped = true;
    }

    /// Runs the `response` hooks. If some filter wants the body, returns what the body has to pass
    /// through.
    pub fn response(
        &mut self,
        request: &RequestHead,
        head: &mut ResponseHead,
        is_memory_tight: bool,
    ) -> Result<Option<Box<BodyFilter>>, FilterError> {
        let mut response = Response::new(head, request);
        response.is_memory_tight = is_memory_tight;
        let (stages, request) = self.open(request);
        for stage in stages.iter_mut().rev() {
            stage.call(|hooks| hooks.response(&request, &mut response))?;
            stage.body_use = response.take_body_use();
        }
        let wants_body = stages.iter().any(|stage| stage.body_use != BodyUse::None);
        Ok(wants_body.then(|| Box::new(BodyFilter::new(stages))))
    }

    /// Returns the bytes that the filters say they hold.
    pub fn memory(&self) -> usize {
        let sizes = self.stages.iter().map(Stage::memory);
        sizes.fold(0, usize::saturating_add).min(u32::MAX as usize)
    }

    pub(super) fn stage(&mut self, index: usize) -> &mut Stage {
        &mut self.stages[index]
    }

    /// Tells every filter of a failure, and returns the first response that one offers. A filter
    /// that fails at this is logged, and changes nothing.
    pub fn failure(&mut self, head: &RequestHead, failure: &Failure) -> Option<CheckedAnswer> {
        let (stages, request) = self.open(head);
        let mut first = None;
        for stage in stages.iter_mut().rev() {
            match stage.call(|hooks| {
                hooks
                    .failure(&request, failure)?
                    .map(Answer::check)
                    .transpose()
            }) {
                Ok(offered) => first = first.or(offered),
                Err(error) => warn!("{error}"),
            }
        }
        first
    }

    pub fn log(&mut self, head: &RequestHead, record: &RequestRecord) {
        let (stages, request) = self.open(head);
        for stage in stages.iter_mut().rev() {
            let logged = stage.call(|hooks| {
                hooks.log(&request, &Summary(record));
                Ok(())
            });
            if let Err(error) = logged {
                warn!("{error}");
            }
        }
    }
}

async fn run_request_hooks(
    stages: Arc<Mutex<Vec<Stage>>>,
    head: RequestHead,
    context: RequestContext,
) -> (RequestHead, RequestResult) {
    let mut request = Request {
        head: Cow::Owned(head),
        context: &context,
    };
    let mut result = Ok(None);
    for stage in stages.lock().await.iter_mut() {
        result = stage.request(&mut request).await;
        if !matches!(result, Ok(None)) {
            break;
        }
    }
    (request.head.into_owned(), result)
}
