//! Passes a response's body through the filters that want it.
//!
//! A filter gets more input only when all its output has moved on, so memory is bounded however
//! much the filters add.

use bytes::{Buf, Bytes};
use rota_http::{Event, Fields, ResponseHead};

use super::hooks::Stage;
use super::message::{BodyUse, DIGESTS};
use super::{FilterError, FilterRun};

/// After a filter has taken this much at once, other tasks get a turn.
const YIELD_AFTER: usize = 16 << 10;

/// A state machine from events to events, without I/O.
///
/// While it [wants input](Self::wants_input), [`push`](Self::push) the body's next event. Otherwise
/// call [`step`](Self::step), until that has returned `End`.
pub struct BodyFilter {
    /// One for each filter that wants the body, in the order in which the body reaches them.
    pub(super) inputs: Vec<Input>,
    /// How many of those filters have been told of the end.
    pub(super) ended: usize,
    pub(super) has_all_input: bool,
    pub(super) trailers: Option<Fields>,
    changes_content: bool,
    should_yield: bool,
}

/// What one filter has not taken yet.
pub(super) struct Input {
    stage: usize,
    pub(super) bytes: Bytes,
}

impl BodyFilter {
    pub(super) fn new(stages: &[Stage]) -> Self {
        let inputs = (0..stages.len())
            .rev()
            .filter(|&stage| stages[stage].body_use != BodyUse::None)
            .map(|stage| Input {
                stage,
                bytes: Bytes::new(),
            })
            .collect();
        Self {
            inputs,
            ended: 0,
            has_all_input: false,
            trailers: None,
            changes_content: stages.iter().any(|stage| stage.body_use == BodyUse::Change),
            should_yield: false,
        }
    }

    pub fn wants_input(&self) -> bool {
        !self.has_all_input && self.inputs.iter().all(|input| input.bytes.is_empty())
    }

    /// Returns the bytes that wait for a filter.
    pub fn memory(&self) -> usize {
        self.inputs.iter().map(|input| input.bytes.len()).sum()
    }

    /// Takes a `Data`, `Trailers` or `End` event.
    pub fn push(&mut self, event: Event<ResponseHead>) {
        match event {
            Event::Data(data) => self.inputs[0].bytes = data,
            Event::Trailers(trailers) => self.trailers = Some(trailers),
            Event::End => self.has_all_input = true,
            Event::Head(_) | Event::Reset(_) => {}
        }
    }

    /// Calls at most one hook, and returns the event that comes out of the last filter, if any.
    pub fn step(
        &mut self,
        run: &mut FilterRun,
    ) -> Result<Option<Event<ResponseHead>>, FilterError> {
        if let Some(position) = self
            .inputs
            .iter()
            .rposition(|input| !input.bytes.is_empty())
        {
            return self.call_filter(position, run);
        }
        if self.ended < self.inputs.len() {
            self.ended += 1;
            return self.call_filter(self.ended - 1, run);
        }
        let Some(mut trailers) = self.trailers.take() else {
            return Ok(Some(Event::End));
        };
        if self.changes_content {
            for name in DIGESTS {
                trailers.remove(name);
            }
        }
        Ok((!trailers.is_empty()).then_some(Event::Trailers(trailers)))
    }

    /// Tells, once, that the last step has done a lot of work. Nothing else might make the task
    /// wait, so it should let others run.
    pub fn take_should_yield(&mut self) -> bool {
        std::mem::take(&mut self.should_yield)
    }

    /// Gives one filter its input, or the end of the body if it has none. All later inputs are
    /// empty.
    fn call_filter(
        &mut self,
        position: usize,
        run: &mut FilterRun,
    ) -> Result<Option<Event<ResponseHead>>, FilterError> {
        let input = &mut self.inputs[position];
        let stage = run.stage(input.stage);
        let mut rest = &input.bytes[..];
        let mut output = Vec::new();
        stage.call(|hooks| {
            if rest.is_empty() {
                hooks.end_of_body(&mut output)
            } else {
                hooks.body(&mut rest, &mut output)
            }
        })?;
        let taken = input.bytes.len().saturating_sub(rest.len());
        let output = match stage.body_use {
            BodyUse::Watch => input.bytes.slice(..taken),
            _ => output.into(),
        };
        if taken == input.bytes.len() {
            input.bytes = Bytes::new();
        } else {
            input.bytes.advance(taken);
        }
        self.should_yield = !input.bytes.is_empty() || taken >= YIELD_AFTER;
        match self.inputs.get_mut(position + 1) {
            Some(next) => {
                next.bytes = output;
                Ok(None)
            }
            None => Ok((!output.is_empty()).then_some(Event::Data(output))),
        }
    }
}
