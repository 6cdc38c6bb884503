//! Chromium signs in through oauth2-proxy, and then uses CORS and a sticky cookie.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Backend, Ca, Peer, Proxy, eventually, free_address, https, pool_of};

/// Makes the requests of a signed-in user, and reports what came of them.
const PAGE: &str = r#"<!doctype html><script type="module">
const text = (url, options) => fetch(url, options).then(it => it.text(), () => "blocked");
const seen = new Set();
for (let count = 0; count < 8; count++) seen.add(await text("/who"));
const put = path => text(`https://api.test:${location.port}${path}`, {method: "PUT", headers: {"X-A": "1"}});
await fetch("/report", {method: "POST", body: JSON.stringify([[...seen], await put("/shared"), await put("/own")])});
</script>"#;

/// Ends a program when the test does.
struct Program(Child);

impl Program {
    fn start(proxy: &Proxy, line: &str) -> Self {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words.map(|word| word.replace('\t', " ")))
            .current_dir(proxy.path(""));
        let child = command
            .stdout(Stdio::null())
            .stderr(proxy.log_file("log"))
            .spawn();
        Self(child.unwrap_or_else(|error| panic!("{line}: {error}; `make check` installs it")))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn respond(peer: &mut Peer, kind: &str, body: &str) -> std::io::Result<()> {
    peer.write(format!(
        "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ))
}

/// An OAuth 2 provider at which everybody is ann.
fn identity_provider(callback: String) -> Backend {
    Backend::script(move |peer| {
        loop {
            let request = peer.read()?;
            let (path, query) = request
                .target()
                .split_once('?')
                .unwrap_or((request.target(), ""));
            let body = match path {
                "/authorize" => {
                    let state = query
                        .split('&')
                        .find(|pair| pair.starts_with("state="))
                        .unwrap();
                    peer.write(format!(
                        "HTTP/1.1 302 Found\r\nLocation: \
                        {callback}?code=c1&{state}\r\nContent-Length: 0\r\n\r\n"
                    ))?;
                    continue;
                }
                "/token" if request.text().contains("code=c1") => {
                    json!({"access_token": "t1", "token_type": "Bearer"})
                }
                "/user" if request.header("authorization") == Some("Bearer t1") => {
                    json!({"email": "ann@example.com"})
                }
                _ => return Ok(()),
            };
            respond(peer, "application/json", &body.to_string())?;
        }
    })
}

fn application(name: &'static str, reports: mpsc::Sender<String>) -> Backend {
    Backend::script(move |peer| {
        loop {
            let request = peer.read()?;
            let user = request.header("x-auth-request-email").unwrap_or("nobody");
            match request.target() {
                "/page?a=1&b=2" => respond(peer, "text/html", PAGE)?,
                "/report" => {
                    return reports
                        .send(request.text().into())
                        .map_err(std::io::Error::other);
                }
                _ => respond(
                    peer,
                    "text/plain",
                    &format!("{} by {user} on {name}", request.method()),
                )?,
            }
        }
    })
}

fn start_oauth2_proxy(
    proxy: &Proxy,
    address: SocketAddr,
    provider: SocketAddr,
    callback: &str,
) -> Program {
    let line = format!(
        "oauth2-proxy --http-address={address} --provider=keycloak --client-id=rota \
         --client-secret=s1 \
         --login-url=http://{provider}/authorize --redeem-url=http://{provider}/token \
         --validate-url=http://{provider}/user --profile-url=http://{provider}/user \
         --redirect-url={callback} --cookie-secret=0123456789abcdef --email-domain=example.com \
         --reverse-proxy --set-xauthrequest --upstream=static://404"
    );
    let program = Program::start(proxy, &line);
    eventually("oauth2-proxy listens", || {
        TcpStream::connect(address).is_ok()
    });
    program
}

#[test]
fn chromium_signs_in_through_oauth2_proxy_stays_on_one_backend_and_passes_a_preflight() {
    let (sender, reports) = mpsc::channel();
    let backends = ["one", "two", "three"].map(|name| application(name, sender.clone()));
    let mut proxy = Proxy::to(backends[0].address, https(&Ca::new(), json!({})));
    let origin = format!("https://app.test:{}", proxy.address.port());
    let callback = format!("{origin}/oauth2/callback");
    let (provider, sso) = (identity_provider(callback.clone()), free_address());
    let _oauth2_proxy = start_oauth2_proxy(&proxy, sso, provider.address, &callback);

    let web = json!([{"name": "web"}]);
    let auth = json!({
        "pool": "sso",
        "path": "/oauth2/auth",
        "signIn": "https://$http_host/oauth2/start?rd=$escaped_request_uri",
        "responseHeaders": ["X-Auth-Request-Email"],
    });
    let cors = json!({"allowOrigins": [origin], "allowMethods": ["PUT"], "allowHeaders": ["X-A"]});
    let mut pool = pool_of(&backends.each_ref().map(|backend| backend.address));
    pool["loadBalancing"] = json!({"algorithm": "RoundRobin"});
    proxy.reload(json!({
        "routes": [
            {"name": "app", "hosts": ["app.test"], "rules": [
                {"match": {"pathPrefix": "/oauth2"}, "pools": [{"name": "sso"}]},
                {"pools": web, "externalAuth": auth, "affinity": {"cookie": "pod"}},
            ]},
            {"name": "api", "hosts": ["api.test"], "rules": [
                {"match": {"path": "/shared"}, "pools": web, "cors": cors},
                {"pools": web},
            ]},
        ],
        "pools": {"web": pool, "sso": pool_of(&[sso])},
    }));

    // The browser can resolve no other name, so it reaches only the proxy and the provider.
    let line = format!(
        "chromium --headless --no-sandbox --user-data-dir=browser --ignore-certificate-errors \
         --no-proxy-server --disable-background-networking \
         --host-resolver-rules=MAP\t*.test\t{},MAP\t*\t~NOTFOUND,EXCLUDE\t{} {origin}/page?a=1&b=2",
        proxy.address.ip(),
        provider.address.ip(),
    );
    let _browser = Program::start(&proxy, &line);
    let report = reports.recv_timeout(Duration::from_secs(120)).unwrap();
    let (seen, shared, own): (Vec<String>, String, String) = serde_json::from_str(&report).unwrap();
    assert!(
        seen.len() == 1 && seen[0].starts_with("GET by ann@example.com on "),
        "{report}"
    );
    assert!(
        shared.starts_with("PUT by nobody") && own == "blocked",
        "{report}"
    );
}
