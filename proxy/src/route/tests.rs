use super::*;

/// Each rule is `host path`, where `-` is no host and `=` before the path makes it exact.
fn table(rules: &[&'static str]) -> Table<&'static str> {
    let mut table = Table::default();
    for rule in rules {
        let (host, path) = rule.split_once(' ').unwrap();
        let r#match = match path.strip_prefix('=') {
            Some(path) => Match { path: Some(path.into()), ..Match::default() },
            None => Match { path_prefix: Some(path.into()), ..Match::default() },
        };
        table.insert(&Vec::from_iter((host != "-").then(|| host.to_owned())), [(&r#match, *rule)]);
    }
    table
}

fn find(table: &Table<&'static str>, authority: &str, path: &str) -> Result<&'static str, Miss> {
    table.find(authority.as_bytes(), path.as_bytes()).copied()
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
fn the_most_specific_host_takes_the_request_however_it_is_spelt() {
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
    table.insert(&["b.test".into()], []);
    assert_eq!(["a.test", "b.test"].map(|host| find(&table, host, "/")), [Err(Miss::NoRoute); 2]);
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
fn a_path_that_could_be_read_as_another_rules_is_refused() {
    let table = table(&["- /", "- /public", "- /admin"]);
    for path in [
        "/public/../admin",
        "/public/%2e%2E/admin",
        "/public/..%2fadmin",
        "/public/..\\admin",
        "/public/..;/admin",
        "/public/..",
        "//admin",
        "/./admin",
        "/../../admin",
        "/admin%2Fx",
        "/x/../admin/a%2F..%2F..",
    ] {
        assert_eq!(find(&table, "", path), Err(Miss::Ambiguous), "{path}");
    }
    for path in ["/public/a%2Fb", "/public//key", "/public/a/../b", "/public/.well-known", "/public/100%"] {
        assert_eq!(find(&table, "", path), Ok("- /public"), "{path}");
    }
}
