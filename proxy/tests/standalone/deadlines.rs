//! What a rule's `timeouts` mean for the rule's pools.

use serde_json::json;

use crate::harness::*;

fn hung_backend() -> Backend {
    Backend::script(|peer| peer.read_to_end().map(drop))
}

#[test]
fn an_endpoint_that_lets_deadlines_pass_is_ejected() {
    let (hung, good) = (hung_backend(), Backend::named("good"));
    let ejection = json!({"ejection": {"consecutiveFailures": 1, "duration": "5m"}});
    let pool = merged(pool_of(&[hung.address, good.address]), ejection);
    let proxy = Proxy::to(
        good.address,
        json!({"rule": {"timeouts": {"request": "2s"}}, "pool": pool}),
    );
    for _ in 0..8 {
        proxy.get("/");
    }
    assert_eq!(hung.accepted(), 1);
}

#[test]
fn a_request_that_gets_no_response_in_time_is_mirrored() {
    let (hung, mirror) = (hung_backend(), Backend::named("mirror"));
    let proxy = Proxy::to(
        hung.address,
        json!({
            "rule": {"timeouts": {"backendRequest": "1s"}, "mirrors": [{"pool": "mirror"}]},
            "pools": {"mirror": pool_of(&[mirror.address])},
        }),
    );
    assert_eq!(proxy.get("/").status(), 504);
    eventually("the mirror has the request", || mirror.accepted() > 0);
}
