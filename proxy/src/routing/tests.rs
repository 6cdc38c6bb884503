use rota_http::h1::Decoder;
use rota_http::{HeadLimits, RequestHead};
use rota_protocol::config::{Match, Redirect};
use serde_json::{Value, json};

use super::*;

fn request(start: &str, fields: &str) -> RequestHead {
    let head = format!("{start} HTTP/1.0\r\n{fields}\r\n");
    Decoder::request(&HeadLimits::LARGEST)
        .decode_head(&mut head.as_str().into())
        .unwrap()
        .unwrap()
}

fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// Builds a table from rules of the form `host path`. The host `-` means none, and a `=` before the
/// path makes it exact.
fn table(rules: &[&'static str]) -> RouteTable<&'static str> {
    let mut table = RouteTable::default();
    for rule in rules {
        let (host, path) = rule.split_once(' ').unwrap();
        let r#match = match path.strip_prefix('=') {
            Some(path) => Match {
                path: Some(path.into()),
                ..Match::default()
            },
            None => Match {
                path_prefix: Some(path.into()),
                ..Match::default()
            },
        };
        let hosts = match host {
            "-" => Vec::new(),
            _ => vec![host.to_owned()],
        };
        table.insert(&hosts, false, [(&r#match, *rule)]);
    }
    table
}

fn find(
    table: &RouteTable<&'static str>,
    authority: &str,
    path: &str,
) -> Result<&'static str, RouteError> {
    table
        .find(
            &mut request(&format!("GET {path}"), &format!("Host: {authority}\r\n")),
            FallThrough::Never,
        )
        .copied()
}

#[test]
fn an_exact_path_goes_before_the_longest_prefix_of_whole_segments() {
    let table = table(&["- /", "- /v1", "- /v1/users/", "- =/v1/users"]);
    for (path, rule) in [
        ("/", "- /"),
        ("/v11", "- /"),
        ("/V1", "- /"),
        ("/v1", "- /v1"),
        ("/v1/", "- /v1"),
        ("/v1/user", "- /v1"),
        ("/v1/users", "- =/v1/users"),
        ("/v1/users/", "- /v1/users/"),
        ("/v1/users/7", "- /v1/users/"),
    ] {
        assert_eq!(find(&table, "", path), Ok(rule), "{path}");
    }
}

#[test]
fn the_most_specific_host_matches_regardless_of_case_port_and_trailing_dot() {
    let table = table(&["- /", "*.test /", "*.a.test /", "www.a.test /"]);
    for (authority, rule) in [
        ("www.a.test", "www.a.test /"),
        ("WWW.A.Test.:8080", "www.a.test /"),
        ("x.y.a.test", "*.a.test /"),
        ("a.test", "*.test /"),
        ("test", "- /"),
        (".test", "- /"),
        ("[::1]:80", "- /"),
        ("", "- /"),
    ] {
        assert_eq!(find(&table, authority, "/"), Ok(rule), "{authority}");
    }
}

#[test]
fn a_named_host_never_falls_through_to_a_broader_route() {
    let mut table = table(&["- /", "*.test /", "a.test /api"]);
    table.insert(&["b.test".into()], false, []);
    assert_eq!(
        ["a.test", "b.test"].map(|host| find(&table, host, "/")),
        [Err(RouteError::NoRoute); 2]
    );
}

#[test]
fn of_two_equal_matches_the_earlier_wins() {
    assert_eq!(find(&table(&["- /a/", "- /a"]), "", "/a"), Ok("- /a/"));
}

#[test]
fn percent_encoding_does_not_change_the_rule() {
    let table = table(&["- /", "- /admin", "- /café"]);
    assert_eq!(find(&table, "", "/%61dmin/x"), Ok("- /admin"));
    assert_eq!(find(&table, "", "/caf%c3%a9"), Ok("- /café"));
    assert_eq!(find(&table, "", "/%2561dmin"), Ok("- /"));
}

#[test]
fn a_path_that_a_backend_could_normalize_to_another_rule_is_refused() {
    let table = table(&["- /", "- /public", "- /admin"]);
    for path in [
        "/public/../admin",
        "/public/%2e%2E/admin",
        "/public/..%2fadmin",
        "/public/..\\admin",
        "/public/..;/admin",
        "/public/..",
        "//admin",
        "/admin;a=1/x",
        "/;/admin",
        "/./admin",
        "/../../admin",
        "/admin%2Fx",
        "/x/../admin/a%2F..%2F..",
    ] {
        assert_eq!(
            find(&table, "", path),
            Err(RouteError::AmbiguousPath),
            "{path}"
        );
    }
    for path in [
        "/public/a%2Fb",
        "/public//key",
        "/public/a;jsessionid=1",
        "/public/a/../b",
        "/public/.well-known",
        "/public/100%",
    ] {
        assert_eq!(find(&table, "", path), Ok("- /public"), "{path}");
    }
}

#[test]
fn rules_rank_by_path_then_method_then_number_of_headers_in_whatever_order_they_are_added() {
    let header_a = json!({"name": "a", "value": "1"});
    let header_b = json!({"name": "B", "value": "2"});
    let matches: Vec<Match> = parse(json!([
        {"path": "/x/y", "methods": ["PUT"]},
        {"pathRegex": "/x/[y-z]", "methods": ["PUT", "PATCH"]},
        {"pathPrefix": "/x", "methods": ["POST"]},
        {"pathPrefix": "/x", "headers": [header_a, header_b]},
        {"pathPrefix": "/x", "headers": [header_a]},
        {"methods": ["GET"], "headers": [header_b]},
        {},
    ]));
    let mut rules: Vec<_> = matches.iter().zip(0..).collect();
    for seed in 0..20 {
        fastrand::Rng::with_seed(seed).shuffle(&mut rules);
        let mut table = RouteTable::default();
        for rule in &rules {
            table.insert(&[], false, [*rule]);
        }
        let both = "A: 0\r\nA: 1\r\nb: 2\r\n";
        for (start, fields, rule) in [
            ("PUT /x/y", both, 0),
            ("PATCH /x/%79", both, 1),
            ("POST /x/y", both, 2),
            ("PUT /x/yy", both, 3),
            ("GET /x", "a: 1\r\nb: 22\r\n", 4),
            ("GET /x", "b: 2\r\n", 5),
            ("HEAD /x", "b: 2\r\n", 6),
        ] {
            assert_eq!(
                table.find(&mut request(start, fields), FallThrough::Never),
                Ok(&rule),
                "{start} {fields:?}"
            );
        }
    }
}

#[test]
fn a_rewrite_keeps_the_rest_of_the_target_as_it_was_sent() {
    let api = json!({"pathPrefix": "/api/"});
    let regex = json!({"pathRegex": "/u/([^/]+)(/.*)?"});
    for (r#match, full_path, prefix, old, new) in [
        (&api, None, Some("/"), "/api", Ok("/")),
        (
            &api,
            None,
            Some("/"),
            "/api/a%2Fb//c?x=%2B&&",
            Ok("/a%2Fb//c?x=%2B&&"),
        ),
        (&api, None, Some("/v2/"), "/%61pi/", Ok("/v2/")),
        (&api, None, Some("/v2"), "/api?x", Ok("/v2?x")),
        (&json!({}), None, Some("/é"), "/a", Ok("/%C3%A9/a")),
        (&api, Some("/$1?a=b"), None, "/api/x?c", Ok("/$1?a=b&c")),
        (
            &regex,
            Some("/user$2/$1$"),
            None,
            "/u/a%20b%3F%0d%0a/c",
            Ok("/user/c/a%20b%3F%0d%0a$"),
        ),
        (
            &regex,
            Some("/find?name=$1$2"),
            None,
            "/u/a&admin=1",
            Ok("/find?name=a%26admin%3D1"),
        ),
        (
            &json!({}),
            None,
            Some("/site"),
            "/../secret",
            Err(RouteError::AmbiguousPath),
        ),
        (
            &json!({}),
            None,
            Some("/site"),
            "/%2e%2e%2fsecret",
            Err(RouteError::AmbiguousPath),
        ),
        (
            &json!({"pathRegex": "/files(.*)"}),
            Some("/public/$1"),
            None,
            "/files../secret",
            Err(RouteError::AmbiguousPath),
        ),
    ] {
        let path = PathRewrite::new(full_path, prefix, &parse(r#match.clone())).unwrap();
        let target = path.target_for(&request(&format!("GET {old}"), ""));
        assert_eq!(
            target.map(|target| String::from_utf8(target).unwrap()),
            new.map(String::from),
            "{old}"
        );
    }
}

fn rewritten(r#match: Value, template: &str, target: &str) -> String {
    let path = PathRewrite::new(Some(template), None, &parse(r#match)).unwrap();
    String::from_utf8(
        path.target_for(&request(&format!("GET {target}"), ""))
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn a_capture_group_keeps_the_clients_encoding_and_never_makes_the_target_invalid() {
    for (regex, template, old, new) in [
        (
            "/app(/|$)(.*)",
            "/$2",
            "/app/users/idp%7C123",
            "/users/idp%7C123",
        ),
        (
            "/app(/|$)(.*)",
            "/$2",
            "/%61pp/a%3Bb;c%2f%5B%40%25",
            "/a%3Bb;c%2f%5B%40%25",
        ),
        ("/app(/|$)(.*)", "/$2", "/app/a|b{c}", "/a%7Cb%7Bc%7D"),
        ("/(.*)", "/?q=$1", "/a+b%2Bc%26d", "/?q=a%2Bb%2Bc%26d"),
        ("/(..)(.*)", "/$1/$2", "/a%2Fb", "/a%2F/b"),
        ("/(.*)-(.*)", "/$1$2", "/a%-2Fb", "/a%252Fb"),
        ("/.*", "/a|b", "/", "/a%7Cb"),
    ] {
        assert_eq!(
            rewritten(json!({"pathRegex": regex}), template, old),
            new,
            "{old}"
        );
    }
}

#[test]
fn a_final_question_mark_drops_the_query() {
    for (template, old, new) in [
        ("/new?", "/a?a=1", "/new"),
        ("/new?b=2?", "/a?a=1", "/new?b=2"),
        ("/new?b=2", "/a?", "/new?b=2"),
    ] {
        assert_eq!(rewritten(json!({}), template, old), new, "{template}");
    }
}

#[test]
fn merge_slashes_changes_only_an_ambiguous_path_and_refuses_what_nginx_refuses() {
    let mut table = table(&["- /strict"]);
    let matches: Vec<Match> =
        parse(json!([{"mergeSlashes": true}, {"pathPrefix": "/api/v1", "mergeSlashes": true}]));
    table.insert(&[], false, matches.iter().zip(["root", "api"]));
    for (old, expected) in [
        ("//api///v1/a?b=//", Ok(("api", "/api/v1/a?b=//"))),
        ("/api/v1//key", Ok(("api", "/api/v1//key"))),
        ("//other", Ok(("root", "//other"))),
        ("/a/../b%25", Ok(("root", "/a/../b%25"))),
        ("/a//../../etc", Err(RouteError::MalformedPath)),
        ("/%2e%2e%2fetc", Err(RouteError::MalformedPath)),
        ("/a%00.png", Err(RouteError::MalformedPath)),
        ("/100%", Err(RouteError::MalformedPath)),
        ("//strict", Err(RouteError::AmbiguousPath)),
        ("//api/v1/../../x", Err(RouteError::AmbiguousPath)),
    ] {
        let mut request = request(&format!("GET {old}"), "");
        let found = table.find(&mut request, FallThrough::Never).copied();
        assert_eq!(
            found.map(|rule| (rule, str::from_utf8(request.target()).unwrap())),
            expected,
            "{old}"
        );
    }
    assert_eq!(
        rewritten(
            json!({"pathRegex": "/app/(.*)", "mergeSlashes": true}),
            "/$1",
            "/app//a//b"
        ),
        "/a/b"
    );
}

#[test]
fn a_redirect_changes_only_what_it_names() {
    for (redirect, host, location) in [
        (
            json!({"path": "/new"}),
            "a.test:8080",
            Some("http://a.test:8080/new?q"),
        ),
        (
            json!({"scheme": "https"}),
            "[::1]:8080",
            Some("https://[::1]/old/x?q"),
        ),
        (
            json!({"scheme": "https", "port": 8443}),
            "a.test",
            Some("https://a.test:8443/old/x?q"),
        ),
        (
            json!({"host": "b.test", "pathPrefix": "/"}),
            "a.test:80",
            Some("http://b.test/x?q"),
        ),
        (json!({"path": "/new"}), "", None),
    ] {
        let url = RedirectUrl::new(
            &parse::<Redirect>(redirect),
            &parse(json!({"pathPrefix": "/old"})),
        );
        let request = request("GET /old/x?q", &format!("Host: {host}\r\n"));
        assert_eq!(
            url.location_for(&request, false),
            Ok(location.map(Vec::from))
        );
    }
}

#[test]
fn a_single_label_wildcard_leaves_deeper_hosts_to_other_routes() {
    let mut table = table(&["- /", "*.b.test /deep"]);
    table.insert(
        &["*.a.test".into(), "*.b.test".into()],
        true,
        [(&Match::default(), "one label")],
    );
    for (authority, path, rule) in [
        ("x.a.test", "/", Ok("one label")),
        ("x.y.a.test", "/", Ok("- /")),
        ("x.b.test", "/", Ok("one label")),
        ("x.b.test", "/deep", Ok("*.b.test /deep")),
        ("x.y.b.test", "/deep", Ok("*.b.test /deep")),
        ("x.y.b.test", "/", Err(RouteError::NoRoute)),
    ] {
        assert_eq!(find(&table, authority, path), rule, "{authority}{path}");
    }
}

#[test]
fn priority_orders_equal_paths_and_ranks_a_regex_as_a_prefix_of_that_length() {
    let mut table = RouteTable::default();
    let (matches, names): (Vec<Match>, Vec<_>) = [
        (
            json!({"pathRegex": "/a.*", "methods": ["GET"], "priority": 2}),
            "short",
        ),
        (json!({"pathRegex": "/ab.*", "priority": 3}), "long"),
        (json!({"pathRegex": ".*z"}), "unranked"),
        (json!({"pathPrefix": "/admin"}), "longer prefix"),
        (json!({"pathPrefix": "/ab"}), "equal prefix"),
        (json!({"priority": -1}), "last"),
        (json!({}), "any"),
        (json!({"path": "/abc", "priority": -9}), "exact"),
    ]
    .map(|(r#match, name)| (parse::<Match>(r#match), name))
    .into_iter()
    .unzip();
    table.insert(&[], false, matches.iter().zip(names));
    assert_eq!(
        ["/a", "/ab", "/b", "/abc", "/admin/x", "/admin/z"]
            .map(|path| find(&table, "", path).unwrap()),
        ["short", "long", "any", "exact", "longer prefix", "unranked"]
    );
}

#[test]
fn among_many_regexes_the_first_that_matches_wins_also_after_more_are_added() {
    let mut table = RouteTable::default();
    let add = |table: &mut RouteTable<usize>, numbers: std::ops::Range<usize>| {
        for number in numbers {
            let r#match: Match = parse(json!({"pathRegex": format!("/.*/thing{number}/.*")}));
            table.insert(&[], false, [(&r#match, number)]);
        }
    };
    let find = |table: &RouteTable<usize>, path| {
        table
            .find(&mut request(&format!("GET {path}"), ""), FallThrough::Never)
            .copied()
    };
    add(&mut table, 0..20);
    assert_eq!(find(&table, "/a/thing12/thing3/b"), Ok(3));
    assert_eq!(find(&table, "/thing3/thing12/b"), Ok(12));
    assert_eq!(find(&table, "/a/thing25/b"), Err(RouteError::NoRoute));
    add(&mut table, 20..30);
    assert_eq!(find(&table, "/a/thing25/b"), Ok(25));
}

#[test]
fn of_thousands_of_regexes_only_those_whose_text_is_in_the_path_are_run() {
    let mut index = path_index::PathIndex::default();
    for number in 0..2000 {
        let r#match: Match = parse(json!({"pathRegex": format!("/.*/thing{number}/.*")}));
        index.insert(&path_index::Entry::new(&r#match, false, number).into());
    }
    let runs = std::cell::Cell::new(0);
    let path = format!("{}/thing7/x/thing1999/", "/odd;".repeat(1600));
    let count = |_: &_| runs.replace(runs.get() + 1) == 1;
    assert_eq!(
        index.find(path.as_bytes(), count).map(|it| it.rule),
        Some(1999)
    );
}
