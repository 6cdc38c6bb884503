//! A tunnel that moves, whether it runs already or is the next step of an exchange.

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Restorer;
use crate::exchange::tunnel::{Direction, End};
use crate::exchange::websocket::Frames;
use crate::exchange::{ListenerConfig, NextStep, Tunnel};
use crate::net::attachments::Attachments;
use crate::net::socket::Output;
use crate::os::moment::Micros;
use crate::policy::limits::Slot;
use crate::upstream::pool::ConnectionSnapshot;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TunnelSnapshot {
    backend: ConnectionSnapshot,
    idle_timeout: Option<Micros>,
    to_backend: DirectionSnapshot,
    to_client: DirectionSnapshot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    slot: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DirectionSnapshot {
    output: Bytes,
    end: Option<End>,
    has_met_reset: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    frames: Option<Frames>,
}

#[derive(Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum NextStepSnapshot {
    KeepAlive,
    Tunnel(Box<TunnelSnapshot>),
    Close,
    LingeringClose,
    Reset,
    ResetWhenSent,
}

impl TunnelSnapshot {
    pub fn of<'a>(tunnel: &'a Tunnel, attachments: &mut Attachments<'a>) -> Result<Box<Self>> {
        let direction = |direction: &Direction| DirectionSnapshot {
            output: Bytes::copy_from_slice(direction.output.unwritten()),
            end: direction.end,
            has_met_reset: direction.has_met_reset,
            frames: direction.frames.clone(),
        };
        Ok(Box::new(Self {
            backend: tunnel.backend.snapshot(&tunnel.lease, attachments)?,
            idle_timeout: tunnel.idle_timeout.map(Micros::from),
            to_backend: direction(&tunnel.to_backend),
            to_client: direction(&tunnel.to_client),
            slot: tunnel.slot.as_ref().map(Slot::key),
        }))
    }

    pub fn restore(
        self,
        listener: &ListenerConfig,
        restorer: &mut Restorer,
    ) -> Result<Box<Tunnel>> {
        let direction = |snapshot: DirectionSnapshot| Direction {
            output: Output::new(snapshot.output.into()),
            end: snapshot.end,
            has_met_reset: snapshot.has_met_reset,
            has_progressed: true,
            frames: snapshot.frames,
        };
        let pool = restorer.pool(&self.backend.info, listener);
        let (backend, lease) = self.backend.restore(&pool, &mut restorer.attachments)?;
        Ok(Box::new(Tunnel {
            backend,
            lease,
            idle_timeout: self.idle_timeout.map(Micros::into),
            to_backend: direction(self.to_backend),
            to_client: direction(self.to_client),
            slot: self.slot.and_then(Slot::restore),
        }))
    }
}

impl NextStepSnapshot {
    pub fn of<'a>(next: &'a NextStep, attachments: &mut Attachments<'a>) -> Result<Self> {
        Ok(match next {
            NextStep::KeepAlive => Self::KeepAlive,
            NextStep::Tunnel(tunnel) => Self::Tunnel(TunnelSnapshot::of(tunnel, attachments)?),
            NextStep::Close => Self::Close,
            NextStep::LingeringClose => Self::LingeringClose,
            NextStep::Reset => Self::Reset,
            NextStep::ResetWhenSent => Self::ResetWhenSent,
        })
    }

    pub fn restore(self, listener: &ListenerConfig, restorer: &mut Restorer) -> Result<NextStep> {
        Ok(match self {
            Self::KeepAlive => NextStep::KeepAlive,
            Self::Tunnel(tunnel) => NextStep::Tunnel(tunnel.restore(listener, restorer)?),
            Self::Close => NextStep::Close,
            Self::LingeringClose => NextStep::LingeringClose,
            Self::Reset => NextStep::Reset,
            Self::ResetWhenSent => NextStep::ResetWhenSent,
        })
    }
}
