//! An exchange, in the form in which it passes to another worker.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rota_http::{BodyQueue, BodyQueueSnapshot, RequestHead, RequestSnapshot};
use serde::{Deserialize, Serialize};

use super::awaiting_head::Attempt;
use super::buffering::BodyBuffer;
use super::connecting::Connecting;
use super::streaming::{BodySource, Download, LocalBody};
use super::{Exchange, Phase, Sent};
use crate::exchange::grpc::CallStatus;
use crate::exchange::relay::{BodyRelay, RelaySnapshot};
use crate::exchange::rules::{PolicySnapshot, PolicyState};
use crate::exchange::snapshot::{RetriesSnapshot, TargetSnapshot, UploadSnapshot};
use crate::exchange::spill::{SpillSnapshot, SpillWriter};
use crate::exchange::{
    DisconnectWatch, ListenerConfig, NextStep, NextStepSnapshot, ProgressTimeout, Restorer,
    TimeoutSnapshot,
};
use crate::filter::{BodyFilter, BodyFilterSnapshot, FilterRun, FilterRunSnapshot};
use crate::net::attachments::Attachments;
use crate::os::moment::{Micros, Moment};
use crate::telemetry::{RecordSnapshot, RequestRecord};
use crate::upstream::{BackendStream, ClientBackends, StreamSnapshot};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExchangeSnapshot {
    phase: PhaseSnapshot,
    request: RequestSnapshot,
    target: Option<TargetSnapshot>,
    filters: Option<FilterRunSnapshot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policy: Option<PolicySnapshot>,
    record: RecordSnapshot,
    upload: UploadSnapshot,
    response_relay: RelaySnapshot,
    sent: Sent,
    is_idempotent: bool,
    retries: RetriesSnapshot,
    timeout: Option<TimeoutSnapshot>,
    half_close_grace_ends: Option<Moment>,
    client_timeout: Micros,
    max_response_head: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
enum PhaseSnapshot {
    New,
    Buffering {
        relay: RelaySnapshot,
        content: Bytes,
        file: Option<SpillSnapshot>,
    },
    /// The request has no lease, and has not been waiting for one.
    Connecting,
    /// The attempt under way is given up, and does not count: a dial, or a place in a pipeline.
    Reconnecting,
    Queued,
    AwaitingHead {
        backend: Box<StreamSnapshot>,
        interim_count: u8,
    },
    Streaming {
        source: SourceSnapshot,
        filter: Option<BodyFilterSnapshot>,
        call: CallStatus,
        next: NextStepSnapshot,
    },
    Flushing(NextStepSnapshot),
}

#[derive(Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
enum SourceSnapshot {
    Backend(Box<StreamSnapshot>),
    Local(BodyQueueSnapshot),
}

impl Exchange {
    /// Fails if the exchange's [mobility](Self::mobility) is `Blocked`. The exchange can go on
    /// afterwards.
    pub fn snapshot<'a>(
        &'a mut self,
        attachments: &mut Attachments<'a>,
    ) -> Result<Box<ExchangeSnapshot>> {
        let timeout = match &self.phase {
            Phase::Connecting(Connecting::Requeuing(waited)) => waited.snapshot(),
            _ => self.timeout.snapshot(),
        };
        Ok(Box::new(ExchangeSnapshot {
            phase: PhaseSnapshot::of(&mut self.phase, attachments)?,
            request: self.request.snapshot(),
            target: self.target.as_deref().map(TargetSnapshot::of),
            filters: self
                .filters
                .as_deref()
                .map(FilterRun::snapshot)
                .transpose()?,
            policy: self.policy.as_deref().map(PolicyState::snapshot),
            record: self.record.snapshot(),
            upload: UploadSnapshot::of(&self.upload, attachments)?,
            response_relay: self.response_relay.snapshot(),
            sent: self.sent,
            is_idempotent: self.is_idempotent,
            retries: RetriesSnapshot::of(&self.retries),
            timeout,
            half_close_grace_ends: self.disconnect.snapshot(),
            client_timeout: self.client_timeout.into(),
            max_response_head: self.max_response_head as u32,
        }))
    }

    /// Rebuilds an exchange without any I/O. It is not logged unless this worker
    /// [takes ownership](Self::take_ownership).
    pub fn restore(
        snapshot: ExchangeSnapshot,
        listener: &ListenerConfig,
        backends: &mut ClientBackends,
        restorer: &mut Restorer,
    ) -> Result<Self> {
        let record = RequestRecord::restore(snapshot.record);
        let target = snapshot
            .target
            .map(|target| target.restore(listener, restorer));
        let target = target.transpose()?;
        let mut filters = None;
        if let Some(saved) = snapshot.filters {
            let target = target.as_ref().context("filters without a rule")?;
            let chain = target
                .filters
                .as_ref()
                .context("filters without settings")?;
            let run = filters.insert(FilterRun::new(chain, &target.route.name, &record));
            run.resume(saved)?;
        }
        let pool = target.as_ref().and_then(|target| target.pool.as_deref());
        let mut exchange = Self {
            phase: Phase::Flushing(NextStep::Close),
            request: RequestHead::restore(snapshot.request),
            retries: snapshot.retries.restore(pool),
            target,
            filters,
            policy: snapshot.policy.map(PolicyState::restore),
            upload: snapshot
                .upload
                .restore(record.client, &mut restorer.attachments)?,
            record,
            response_relay: BodyRelay::restore(snapshot.response_relay),
            sent: snapshot.sent,
            is_idempotent: snapshot.is_idempotent,
            timeout: ProgressTimeout::restore(snapshot.timeout),
            disconnect: DisconnectWatch::restore(snapshot.half_close_grace_ends),
            client_timeout: snapshot.client_timeout.into(),
            max_response_head: snapshot.max_response_head as usize,
            charge: None,
            shard: None,
            is_owned: false,
        };
        exchange.phase = exchange.restore_phase(snapshot.phase, listener, backends, restorer)?;
        Ok(exchange)
    }

    fn restore_phase(
        &mut self,
        phase: PhaseSnapshot,
        listener: &ListenerConfig,
        backends: &mut ClientBackends,
        restorer: &mut Restorer,
    ) -> Result<Phase> {
        ensure!(
            self.pool().is_some() || !phase.needs_pool(),
            "a request lacks its pool"
        );
        let request = self.request_info();
        let mut restore_backend = |stream: StreamSnapshot, restorer: &mut Restorer| {
            let pool = match stream.own_connection() {
                Some(backend) => restorer.pool(backend, listener),
                None => self.pool().context("a request lacks its pool")?.clone(),
            };
            let Restorer {
                attachments,
                h2_backends,
                ..
            } = restorer;
            stream.restore(&pool, request, backends, h2_backends, attachments)
        };
        Ok(match phase {
            PhaseSnapshot::New => Phase::New(None),
            PhaseSnapshot::Buffering {
                relay,
                content,
                file,
            } => {
                let attachments = &mut restorer.attachments;
                let file =
                    file.map(|file| SpillWriter::restore(file, self.record.client, attachments));
                Phase::Buffering(Box::new(BodyBuffer {
                    relay: BodyRelay::restore(relay),
                    content: content.into(),
                    file: file.transpose()?,
                }))
            }
            PhaseSnapshot::Connecting => Phase::Connecting(Connecting::Starting),
            PhaseSnapshot::Reconnecting => {
                self.record.attempts = self.record.attempts.saturating_sub(1);
                Phase::Connecting(Connecting::Starting)
            }
            PhaseSnapshot::Queued => {
                Phase::Connecting(Connecting::Requeuing(std::mem::take(&mut self.timeout)))
            }
            PhaseSnapshot::AwaitingHead {
                backend,
                interim_count,
            } => Phase::AwaitingHead(Attempt {
                backend: restore_backend(*backend, restorer)?,
                interim_count: interim_count.into(),
            }),
            PhaseSnapshot::Streaming {
                source,
                filter,
                call,
                next,
            } => {
                let filter = filter.map(|filter| {
                    BodyFilter::restore(filter, self.filters.as_ref().context("no filters")?)
                });
                Phase::Streaming(Box::new(Download {
                    source: match source {
                        SourceSnapshot::Backend(stream) => {
                            BodySource::Backend(restore_backend(*stream, restorer)?)
                        }
                        SourceSnapshot::Local(body) => {
                            BodySource::Local(LocalBody(BodyQueue::restore(body)))
                        }
                    },
                    filter: filter.transpose()?,
                    call,
                    next: next.restore(listener, restorer)?,
                }))
            }
            PhaseSnapshot::Flushing(next) => Phase::Flushing(next.restore(listener, restorer)?),
        })
    }
}

impl PhaseSnapshot {
    fn of<'a>(phase: &'a mut Phase, attachments: &mut Attachments<'a>) -> Result<Self> {
        let mut of_backend = |backend: &'a mut dyn BackendStream| {
            anyhow::Ok(backend.snapshot(attachments)?.map(Box::new))
        };
        Ok(match phase {
            Phase::New(None) => Self::New,
            Phase::New(Some(_)) | Phase::Checking(_) => bail!("a request is being checked"),
            Phase::Buffering(buffer) => {
                let file = buffer.file.as_ref().map(|file| file.snapshot(attachments));
                Self::Buffering {
                    relay: buffer.relay.snapshot(),
                    content: Bytes::copy_from_slice(&buffer.content),
                    file: file.transpose()?,
                }
            }
            Phase::Connecting(Connecting::Starting) => Self::Connecting,
            Phase::Connecting(Connecting::Dialling { .. }) => Self::Reconnecting,
            Phase::Connecting(Connecting::Queued { .. } | Connecting::Requeuing(_)) => Self::Queued,
            Phase::AwaitingHead(attempt) => match of_backend(&mut *attempt.backend)? {
                Some(backend) => Self::AwaitingHead {
                    backend,
                    interim_count: attempt.interim_count as u8,
                },
                None => Self::Reconnecting,
            },
            Phase::Streaming(download) => Self::Streaming {
                source: match &mut download.source {
                    BodySource::Backend(backend) => {
                        let stream = of_backend(&mut **backend)?;
                        SourceSnapshot::Backend(stream.context("a response cannot start again")?)
                    }
                    BodySource::Local(body) => SourceSnapshot::Local(body.0.snapshot()),
                },
                filter: download.filter.as_deref().map(BodyFilter::snapshot),
                call: download.call,
                next: NextStepSnapshot::of(&download.next, attachments)?,
            },
            Phase::Flushing(next) => Self::Flushing(NextStepSnapshot::of(next, attachments)?),
        })
    }

    fn needs_pool(&self) -> bool {
        !matches!(
            self,
            Self::Flushing(_)
                | Self::Streaming {
                    source: SourceSnapshot::Local(_),
                    ..
                }
        )
    }
}
