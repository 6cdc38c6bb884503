//! Rota's end. It looks at a stream only when the connection names it, as the proxy does.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, Bytes, BytesMut};
use rota_http::h2::{Connection, StreamId};
use rota_http::{Event, Fields, HeadLimits, Reset};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::{Arrivals, Case, Ending, Message, Received, sorted};
use crate::{hop, moved, request_head, response_head};

pub async fn server(case: &Case, pipe: DuplexStream) -> Arrivals {
    End::new(case, Connection::server(1 << 20), true)
        .run(pipe)
        .await
}

pub async fn client(case: &Case, pipe: DuplexStream) -> Arrivals {
    let mut end = End::new(case, Connection::client(), false);
    for (number, (request, _)) in case.exchanges.iter().enumerate() {
        let mut head = request_head(&format!(
            "POST /{number} HTTP/1.1\r\nHost: a\r\n{}",
            framing(request)
        ));
        add_fields(&mut head.fields, &request.headers);
        let id = end
            .connection
            .open(&head, hop(&BTreeMap::new()), false, 1 << 20)
            .unwrap();
        end.streams.insert(
            id,
            Stream {
                number,
                unsent: body_events(request),
                ..Stream::default()
            },
        );
        end.attend(id);
    }
    end.run(pipe).await
}

struct End<'a> {
    case: &'a Case,
    connection: Connection,
    is_server: bool,
    streams: BTreeMap<StreamId, Stream>,
    arrivals: Arrivals,
}

#[derive(Default)]
struct Stream {
    number: usize,
    /// What has arrived of the message, from its head until its end.
    received: Option<Received>,
    has_ended: bool,
    unsent: VecDeque<Event<()>>,
}

impl<'a> End<'a> {
    fn new(case: &'a Case, connection: Connection, is_server: bool) -> Self {
        Self {
            case,
            connection,
            is_server,
            streams: BTreeMap::new(),
            arrivals: Arrivals::new(),
        }
    }

    /// A client runs until its streams have ended, and a server until the client has gone.
    async fn run(mut self, pipe: DuplexStream) -> Arrivals {
        let (mut reader, mut writer) = tokio::io::split(pipe);
        let (mut input, mut output) = (BytesMut::new(), Bytes::new());
        for turn in 1.. {
            if turn % self.case.move_interval == 0 {
                self.connection = moved(&self.connection);
            }
            self.accept();
            loop {
                while let Some(id) = self.connection.next_changed() {
                    self.attend(id);
                }
                if !output.is_empty() || !self.connection.has_output() {
                    break;
                }
                output = self.connection.take_output().into();
            }
            let is_idle = self.streams.is_empty() && output.is_empty();
            if !self.is_server && is_idle && self.connection.is_established() {
                break;
            }
            input.reserve(self.case.pipe_size);
            tokio::select! {
                biased;
                Ok(length) = writer.write(&output), if !output.is_empty() => output.advance(length),
                read = reader.read_buf(&mut input) => match read.unwrap() {
                    0 => break,
                    _ => self.connection.receive(&mut input).unwrap(),
                },
            }
        }
        self.arrivals
    }

    fn accept(&mut self) {
        while let Some((id, head)) = self.connection.accept(&HeadLimits::LARGEST) {
            let head = head.unwrap();
            let stream = Stream {
                number: str::from_utf8(&head.path()[1..]).unwrap().parse().unwrap(),
                received: Some(Received {
                    headers: sorted(head.fields.iter()),
                    ..Received::default()
                }),
                ..Stream::default()
            };
            self.streams.insert(id, stream);
            self.attend(id);
        }
    }

    fn attend(&mut self, id: StreamId) {
        self.read(id);
        let (connection, stream) = (&mut self.connection, self.streams.get_mut(&id).unwrap());
        while connection.take_progress(id) == Ok(true) && !connection.has_unsent(id) {
            let Some(event) = stream.unsent.pop_front() else {
                break;
            };
            connection.send(id, event);
        }
        let is_done = stream.has_ended && stream.unsent.is_empty() && !connection.has_unsent(id);
        if is_done || connection.error(id).is_some() {
            connection.release(id);
            self.streams.remove(&id);
        }
    }

    /// A server responds once the request has arrived whole.
    fn read(&mut self, id: StreamId) {
        let (connection, stream) = (&mut self.connection, self.streams.get_mut(&id).unwrap());
        if let Some(head) = connection.take_response(id) {
            stream.received = Some(Received {
                headers: sorted(head.unwrap().fields.iter()),
                ..Received::default()
            });
        }
        while let Some(received) = &mut stream.received
            && connection.read(id, true)
        {
            match connection.next_event::<()>(id).unwrap() {
                Event::Data(content) => received.body.extend_from_slice(&content),
                Event::Trailers(trailers) => received.trailers = sorted(trailers.iter()),
                Event::End => {
                    stream.has_ended = true;
                    self.arrivals
                        .insert(stream.number, stream.received.take().unwrap());
                    if self.is_server {
                        let (_, response) = &self.case.exchanges[stream.number];
                        let mut head = response_head(&format!("200 OK\r\n{}", framing(response)));
                        add_fields(&mut head.fields, &response.headers);
                        connection.send_response(id, &head);
                        stream.unsent = body_events(response);
                    }
                }
                _ => stream.received = None,
            }
        }
    }
}

fn framing(message: &Message) -> String {
    match message.length() {
        Some(length) => format!("Content-Length: {length}"),
        None => "Transfer-Encoding: chunked".into(),
    }
}

fn add_fields(fields: &mut Fields, added: &[super::Field]) {
    for (name, value) in added {
        fields.push(name.to_uppercase(), value);
    }
}

fn body_events(message: &Message) -> VecDeque<Event<()>> {
    let mut events: VecDeque<_> = message
        .content()
        .into_iter()
        .map(|piece| Event::Data(piece.into()))
        .collect();
    match &message.ending {
        Ending::Reset => events.push_back(Event::Reset(Reset::Aborted)),
        Ending::Trailers(added) => {
            let mut trailers = Fields::default();
            add_fields(&mut trailers, added);
            events.extend([Event::Trailers(trailers), Event::End]);
        }
        Ending::Length | Ending::EndOfStream => events.push_back(Event::End),
    }
    events
}
