//! Spans, as OpenTelemetry's own decoder reads them.

use std::sync::mpsc;

use bytes::Bytes;
use http::{HeaderMap, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};
use prost::Message;
use serde_json::json;

use super::request_with;
use crate::harness::{
    Backend, Gate, H2Backend, H2Settings, Load, Proxy, TIMEOUT, free_address, read_body,
};

const TRACE: &str = "0123456789abcdef0123456789abcdef";
const PARENT: &str = "00000000000000aa";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    let found = attributes.iter().find(|it| it.key == key);
    match found.and_then(|it| it.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    }
}

fn only_span(exports: &mpsc::Receiver<Vec<u8>>) -> Span {
    let export = ExportTraceServiceRequest::decode(&exports.recv_timeout(TIMEOUT).unwrap()[..]);
    let [resource] = &export.unwrap().resource_spans[..] else {
        panic!("not one resource")
    };
    assert_eq!(
        attribute(
            &resource.resource.as_ref().unwrap().attributes,
            "service.name"
        ),
        "rota"
    );
    let [span] = &resource.scope_spans[0].spans[..] else {
        panic!("not one span")
    };
    span.clone()
}

#[test]
fn a_trace_is_continued_and_only_a_sampled_span_is_sent_by_grpc() {
    let (sender, exports) = mpsc::channel();
    let collector = H2Backend::script(H2Settings::default(), move |mut request, mut respond| {
        let sender = sender.clone();
        async move {
            assert_eq!(
                request.uri().path(),
                "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
            );
            let _ = sender.send(read_body(request.body_mut()).await?.0.split_off(5));
            let head = Response::builder().header("content-type", "application/grpc");
            let mut body = respond.send_response(head.body(()).unwrap(), false)?;
            body.send_data(Bytes::from_static(&[0; 5]), false)?;
            body.send_trailers(HeaderMap::from_iter([(
                "grpc-status".parse().unwrap(),
                0.into(),
            )]))
        }
    });
    let backend = Backend::responding(|request| request.header("traceparent").unwrap().into());
    let proxy = Proxy::to(
        backend.address,
        json!({"tracing": {"collector": collector.address, "samplePercent": 0}}),
    );

    assert!(proxy.get("/").text().ends_with("-00"));
    let request =
        request_with(&format!("traceparent: 00-{TRACE}-{PARENT}-01")).replacen('/', "/a?secret", 1);
    let seen = proxy.connect().send(request);
    let span = only_span(&exports);
    assert_eq!(seen.text(), format!("00-{TRACE}-{}-01", hex(&span.span_id)));
    assert_eq!(
        [hex(&span.trace_id), hex(&span.parent_span_id)],
        [TRACE, PARENT]
    );
    assert_eq!(
        (span.name.as_str(), span.kind()),
        ("GET web", SpanKind::Server)
    );
    assert!(span.start_time_unix_nano > 0 && span.start_time_unix_nano < span.end_time_unix_nano);
    let keys = [
        "http.request.method",
        "url.path",
        "http.response.status_code",
        "rota.backend",
    ];
    assert_eq!(
        keys.map(|key| attribute(&span.attributes, key)),
        ["GET", "/a", "200", &backend.address.to_string()]
    );
}

#[test]
fn a_request_that_moves_to_another_worker_has_one_span() {
    let (sender, exports) = mpsc::channel();
    let collector = Backend::responding(move |request| {
        let _ = sender.send(request.body);
        Vec::new()
    });
    let gate = Gate::default();
    let backend = gate.backend("web");
    let tracing = json!({"collector": collector.address, "protocol": "HTTP", "samplePercent": 100});
    let proxy = Proxy::to(backend.address, json!({"tracing": tracing}));
    let mut client = proxy.begin("/hold");
    gate.wait_for(1);
    proxy.upgrade_to("new");
    gate.open();
    assert_eq!(client.read().unwrap().status(), 200);
    assert_eq!(
        attribute(&only_span(&exports).attributes, "http.response.status_code"),
        "200"
    );
}

#[test]
fn a_collector_that_is_dead_or_never_responds_costs_no_request() {
    let backend = Backend::echo();
    let silent = Backend::script(|peer| peer.read_to_end().map(drop));
    for collector in [free_address(), silent.address] {
        let proxy = Proxy::to(
            backend.address,
            json!({"tracing": {"collector": collector, "samplePercent": 100}}),
        );
        let load = Load::start(proxy.address);
        proxy.wait_for_log("spans");
        proxy.upgrade_to("new");
        load.wait_for_responses();
        load.finish();
    }
}
