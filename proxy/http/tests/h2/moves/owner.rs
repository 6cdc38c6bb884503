//! The owner of a connection, which acts at random and logs all that it sees.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::Index;
use rota_http::h2::{Connection, StreamId};
use rota_http::hpack::Decoder;
use rota_http::{Event, Fields, Reset};

use crate::peer::{LIMITS, parse};
use crate::{hop, lines, request_head, response_head};

/// How many streams a client opens before the first input.
pub const CLIENT_STREAMS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Begin,
    Read,
    Send(usize),
    Trailers,
    End,
    Abort,
    Release,
    Write,
    Ping,
    /// A client opens another stream instead.
    GoAway,
}

pub fn actions() -> impl Strategy<Value = Action> {
    prop_oneof![
        30 => Just(Action::Begin),
        40 => Just(Action::Read),
        30 => (1..40usize).prop_map(Action::Send),
        4 => Just(Action::Trailers),
        4 => Just(Action::End),
        1 => Just(Action::Abort),
        2 => Just(Action::Release),
        20 => Just(Action::Write),
        2 => Just(Action::Ping),
        1 => Just(Action::GoAway),
    ]
}

pub struct Owner {
    pub is_server: bool,
    pub connection: Connection,
    /// The peer's decoder, or `None` to leave the output unread.
    pub decoder: Option<Decoder>,
    pub log: Vec<String>,
}

impl Owner {
    pub fn new(is_server: bool) -> Self {
        let mut connection = if is_server {
            Connection::server(LIMITS.max_size())
        } else {
            Connection::client()
        };
        if !is_server {
            for _ in 0..CLIENT_STREAMS {
                open(&mut connection);
            }
        }
        Self {
            is_server,
            connection,
            decoder: Some(Decoder::default()),
            log: Vec::new(),
        }
    }

    pub fn write(&mut self) {
        let output = self.connection.take_output();
        if let Some(decoder) = &mut self.decoder {
            self.log.extend(
                parse(&output, decoder)
                    .iter()
                    .map(|sent| format!("{sent:?}")),
            );
        }
    }

    pub fn act(&mut self, action: Action, choice: Index) {
        let connection = &mut self.connection;
        let ids: Vec<_> = connection.stream_ids().collect();
        let id = ids
            .get(choice.index(ids.len().max(1)))
            .copied()
            .unwrap_or(StreamId(0));
        match action {
            Action::Begin if self.is_server => {
                if let Some((id, head)) = connection.accept(&LIMITS) {
                    self.log.push(format!(
                        "{id:?} {:?}",
                        head.map(|head| lines(head.fields.iter()))
                    ));
                    connection.send_response(id, &response_head("200 OK\r\nServer: a"));
                }
            }
            Action::Begin => {
                let head = connection
                    .take_response(id)
                    .map(|head| head.map(|head| (head.status(), lines(head.fields.iter()))));
                self.log.push(format!("{head:?}"));
            }
            Action::Read => {
                self.log.push(format!(
                    "{:?}",
                    connection.next_event::<()>(id).map(describe)
                ));
                self.log.push(connection.read(id, true).to_string());
            }
            Action::Send(length) => {
                connection.send(id, Event::<()>::Data(vec![b'x'; length].into()))
            }
            Action::Trailers => {
                let mut trailers = Fields::default();
                trailers.push("X-Sum", b"2");
                connection.send(id, Event::<()>::Trailers(trailers));
            }
            Action::End => connection.send(id, Event::<()>::End),
            Action::Abort => connection.send(id, Event::<()>::Reset(Reset::Aborted)),
            Action::Release => connection.release(id),
            Action::Write => self.write(),
            Action::Ping => connection.ping(),
            Action::GoAway if self.is_server => connection.go_away(),
            Action::GoAway => open(connection),
        }
        let connection = &mut self.connection;
        let stream = (
            connection.error(id),
            connection.has_unsent(id),
            connection.take_progress(id),
        );
        let state = (
            connection.max_streams(),
            connection.is_awaiting_pong(),
            connection.is_finished(),
        );
        self.log.push(format!("{id:?} {stream:?} {state:?}"));
    }
}

fn open(connection: &mut Connection) {
    let head = request_head("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked");
    let _ = connection.open(&head, hop(&BTreeMap::new()), false, 1024);
}

fn describe(event: Event<()>) -> String {
    match event {
        Event::Trailers(trailers) => format!("{:?}", lines(trailers.iter())),
        event => format!("{event:?}"),
    }
}
