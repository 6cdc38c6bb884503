//! Source ranges, passwords, auth services and client certificates.

use serde_json::{Value, json};

use crate::site::{Ca, Site};

/// Both are hashes of `a sécret of 20 bytes`.
const APR1: &str = "$apr1$SYcmvwvE$ed.95OdmeTlAirOugA.9k1";
const BCRYPT: &str = "$2y$04$eKyEmIqHws0BwzqI2AUQLe406Kl8ZOc4rG/dQw63tiTq17/Qf4MNG";
const ANN: &str = "-uann:a sécret of 20 bytes";
const BOB: &str = "-ubob:a sécret of 20 bytes";

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    base
}

#[test]
fn source_ranges_and_satisfy() {
    let mut site = Site::new();
    site.secret("users", json!({"auth": format!("ann:{APR1}")}));
    let basic = |more| with(json!({"auth-type": "basic", "auth-secret": "users"}), more);
    let (here, elsewhere) = ("127.0.0.0/8", "192.0.2.0/24");
    let cases = [
        (json!({"allowlist-source-range": here}), [200, 200]),
        (json!({"whitelist-source-range": elsewhere}), [403, 403]),
        (json!({"denylist-source-range": here}), [403, 403]),
        (json!({"denylist-source-range": elsewhere}), [200, 200]),
        (basic(json!({"whitelist-source-range": here})), [401, 200]),
        (
            basic(json!({"whitelist-source-range": here, "satisfy": "any"})),
            [200, 200],
        ),
        (
            basic(json!({"whitelist-source-range": elsewhere, "satisfy": "any"})),
            [401, 200],
        ),
        (
            basic(json!({"denylist-source-range": here, "satisfy": "any"})),
            [403, 403],
        ),
    ];
    for (index, (annotations, _)) in cases.iter().enumerate() {
        site.ingress(&format!("h{index}"), annotations.clone());
    }
    site.start();
    for (index, (annotations, expected)) in cases.iter().enumerate() {
        let status = |arguments| site.curl(&format!("http://h{index}"), arguments).status();
        assert_eq!([status(&[]), status(&[ANN])], *expected, "{annotations}");
    }
}

#[test]
fn passwords_from_a_file_as_people_save_it_and_from_a_map() {
    let mut site = Site::new();
    site.secret(
        "file",
        json!({"auth": format!("\u{feff}ann:{APR1}\r\n\r\n# staff\r\nbob:{BCRYPT}:a note \r\n")}),
    );
    site.secret("map", json!({"ann": format!("{BCRYPT}\n")}));
    site.ingress(
        "file",
        json!({"auth-type": "basic", "auth-secret": "shop/file", "auth-realm": "Say \"who\""}),
    );
    site.ingress(
        "map",
        json!({"auth-type": "basic", "auth-secret": "map", "auth-secret-type": "auth-map"}),
    );
    site.ingress(
        "missing",
        json!({"auth-type": "basic", "auth-secret": "missing"}),
    );
    site.start();

    assert_eq!(
        site.get("http://file").header("www-authenticate"),
        r#"Basic realm="Say \"who\"""#
    );
    for (host, expected) in [
        ("file", [200, 200, 401]),
        ("map", [200, 401, 401]),
        ("missing", [503; 3]),
    ] {
        let status = |user| site.curl(&format!("http://{host}"), &[user]).status();
        assert_eq!([ANN, BOB, "-uann:wrong"].map(status), expected, "{host}");
    }
    assert!(
        site.requests("app")
            .iter()
            .all(|it| it.header("authorization").is_empty())
    );
}

#[test]
fn an_auth_service_is_asked_as_in_ingress_nginx() {
    let mut site = Site::new();
    let url = format!(
        "http://127.0.0.1:{}/check?for=$host",
        site.backend("auth", None)
    );
    site.config_map("extra", json!({"X-Extra": "$scheme"}));
    site.ingress(
        "a",
        json!({
            "auth-url": url,
            "auth-method": "POST",
            "auth-request-redirect": "/back",
            "auth-proxy-set-headers": "extra",
            "auth-snippet": "proxy_set_header X-Path $uri;",
            "auth-response-headers": "X-User, X-Group",
        }),
    );
    site.start();

    let forged = ["X-User: root", "X_Group: root", "X-Original-URL: http://b/"];
    let seen = site
        .curl(
            "http://a/x?y",
            &[
                &forged[..],
                &["Tell-auth: X-User: ann|X-Other: 1", "-dbody"],
            ]
            .concat(),
        )
        .seen();
    assert_eq!(
        ["x-user", "x_group", "x-other"].map(|it| seen.header(it)),
        ["ann", "", ""]
    );
    assert_eq!(seen.body, "body");
    let asked = site.request("auth", 0);
    assert!(
        asked.head.starts_with("POST /check?for=a ") && asked.body.is_empty(),
        "{asked:?}"
    );
    assert_eq!(
        [
            "x-original-url",
            "x-auth-request-redirect",
            "x-extra",
            "x-path"
        ]
        .map(|it| asked.header(it)),
        ["http://a/x?y", "/back", "http", "/x"]
    );
    for (decision, status) in [(401, 401), (403, 403), (302, 500), (503, 500)] {
        assert_eq!(
            site.curl("http://a", &[&format!("Tell-auth: {decision}")])
                .status(),
            status
        );
    }
    assert_eq!(site.requests("app").len(), 1);
}

#[test]
fn signing_in_cookies_and_the_cache() {
    let mut site = Site::new();
    let base = json!({"auth-url": format!("http://127.0.0.1:{}/", site.backend("auth", None))});
    site.ingress(
        "plain",
        with(base.clone(), json!({"auth-signin": "https://sso/start"})),
    );
    site.ingress(
        "other",
        with(
            base.clone(),
            json!({
                "auth-signin": "https://sso/start?a=1",
                "auth-signin-redirect-param": "next",
                "auth-always-set-cookie": "true",
            }),
        ),
    );
    site.ingress(
        "cached",
        with(
            base,
            json!({"auth-cache-key": "$http_token", "auth-cache-duration": "200 1h"}),
        ),
    );
    site.start();

    for (host, expected) in [
        ("plain", "302 https://sso/start?rd=http://plain%2Fa%3Fb"),
        (
            "other",
            "302 https://sso/start?a=1&next=http://other%2Fa%3Fb",
        ),
    ] {
        assert_eq!(
            site.curl(&format!("http://{host}/a?b"), &["Tell-auth: 401"])
                .redirect(),
            expected
        );
    }
    for (host, status, expected) in [
        ("plain", 200, "s=1"),
        ("plain", 404, ""),
        ("other", 404, "s=1"),
    ] {
        let response = site.curl(
            &format!("http://{host}"),
            &["Tell-auth: Set-Cookie: s=1", &format!("Tell-app: {status}")],
        );
        assert_eq!(response.header("set-cookie"), expected, "{host} {status}");
    }
    let ask = |(token, decision)| {
        site.curl("http://cached", &[token, &format!("Tell-auth: {decision}")])
            .status()
    };
    let steps = [
        ("Token: a", 200),
        ("Token: a", 401),
        ("Token: b", 401),
        ("Token: b", 200),
    ];
    assert_eq!(steps.map(ask), [200, 200, 401, 200]);
}

#[test]
fn the_fleets_auth_service_guards_every_ingress_that_does_not_opt_out() {
    let mut site = Site::new();
    let url = format!("http://127.0.0.1:{}/", site.backend("auth", None));
    site.fleet = json!({"ingress": {"settings": {"global-auth-url": url, "global-auth-response-headers": "X-User"}}});
    site.ingress("a", json!({}));
    site.ingress("a/.well-known/acme-challenge/x", json!({}));
    site.ingress("b", json!({"enable-global-auth": "false"}));
    site.start();

    let get = |url| site.curl(url, &["Tell-auth: 403", "X-User: root"]);
    assert_eq!(
        ["http://a", "http://b"].map(|url| get(url).status()),
        [403, 200]
    );
    let challenge = get("http://a/.well-known/acme-challenge/x");
    assert_eq!(
        (challenge.status(), challenge.seen().header("x-user")),
        (200, String::new())
    );
}

#[test]
fn client_certificates() {
    let mut site = Site::new();
    let ca = Ca::new("root");
    site.secret("ca", json!({"ca.crt": ca.pem()}));
    // The statuses for no certificate, and then for each of the clients below.
    let cases = [
        (json!({}), [400, 200, 200, 400, 400]),
        (
            json!({"auth-tls-verify-client": "optional"}),
            [200, 200, 200, 400, 400],
        ),
        (
            json!({"auth-tls-verify-client": "optional_no_ca"}),
            [200; 5],
        ),
        (
            json!({"auth-tls-verify-depth": "2"}),
            [400, 200, 200, 200, 400],
        ),
        (
            json!({"auth-tls-match-cn": "CN=ann"}),
            [400, 200, 403, 400, 400],
        ),
        (
            json!({"auth-tls-error-page": "https://help/", "auth-tls-pass-certificate-to-upstream": "true"}),
            [302, 200, 200, 302, 302],
        ),
    ];
    for (index, (more, _)) in cases.iter().enumerate() {
        site.ingress(
            &format!("h{index}"),
            with(json!({"auth-tls-secret": "shop/ca"}), more.clone()),
        );
    }
    site.ingress("h0/other", json!({}));
    site.ingress("h1/strict", json!({"auth-tls-secret": "shop/ca"}));
    site.assert_last_is_refused("asks for other client certificates");
    site.ingress("open", json!({}));
    site.start();
    site.save("ann", &ca.issue("ann"));
    site.save("bob", &ca.issue("bob"));
    site.save(
        "deep",
        &ca.intermediate("one").intermediate("two").issue("ann"),
    );
    site.save("stranger", &Ca::new("root").issue("ann"));

    for (index, (more, expected)) in cases.iter().enumerate() {
        let status = |client| site.curl(&format!("https://h{index}"), &[client]).status();
        let clients = [
            "-s",
            "-Eann.pem",
            "-Ebob.pem",
            "-Edeep.pem",
            "-Estranger.pem",
        ];
        assert_eq!(clients.map(status), *expected, "{more}");
    }
    assert_eq!(site.get("https://h0/other").status(), 400);
    assert_eq!(site.get("http://h0").status(), 400);
    assert_eq!(
        site.curl("https://open", &["Host: h0", "-Eann.pem"])
            .status(),
        421
    );

    let headers = |url, argument| {
        let seen = site.curl(url, &[argument]).seen();
        ["verify", "subject-dn", "issuer-dn", "cert"]
            .map(|name| seen.header(&format!("ssl-client-{name}")))
    };
    assert_eq!(
        headers("https://h0", "-Eann.pem"),
        ["SUCCESS", "CN=ann", "CN=root", ""]
    );
    assert_eq!(
        headers("https://h1", "ssl-client-subject-dn: CN=ann"),
        ["NONE", "", "", ""]
    );
    assert!(headers("https://h5", "-Eann.pem")[3].starts_with("-----BEGIN%20CERTIFICATE-----%0A"));
}
