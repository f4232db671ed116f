use super::*;

fn allows(rule: &str, url: &str) -> bool {
    let rule: NetRule = rule.parse().unwrap();
    assert_eq!(rule.to_string().parse(), Ok(rule.clone()));
    rule.matches(&Destination::of(&url.parse().unwrap()).unwrap())
}

#[test]
fn a_scheme_fixes_the_port_unless_one_is_given() {
    assert!(allows("HTTPS://Example.COM/", "wss://example.com./x"));
    assert!(!allows("https://example.com", "http://example.com"));
    assert!(!allows("https://example.com", "https://example.com:8443"));
    assert!(allows("https://example.com:*", "https://example.com:8443"));
    assert!(allows("example.com", "http://example.com:8080"));
    assert!(!allows("example.com:443", "http://example.com"));
}

#[test]
fn a_rule_covers_only_narrower_ones() {
    let covers = |wide: &str, narrow: &str| {
        wide.parse::<NetRule>()
            .unwrap()
            .covers(&narrow.parse().unwrap())
    };
    let pairs = [
        ("*", "https://a.example"),
        ("*.example", "*.a.example"),
        ("10.0.0.0/8", "http://10.1.2.3:81"),
    ];
    for (wide, narrow) in pairs
        .into_iter()
        .chain([("a.example", "a.example:1"), ("*", "0.0.0.0/0")])
    {
        assert!(
            covers(wide, narrow) && !covers(narrow, wide),
            "{wide} {narrow}"
        );
    }
    for private in [
        "localhost",
        "127.0.0.1",
        "10.0.0.0/8",
        "[::1]",
        "[::ffff:10.0.0.1]",
        "169.254.0.0/16",
    ] {
        assert!(
            !covers("*", private) && !covers("0.0.0.0/0", private) && !covers("::/0", private),
            "{private}"
        );
    }
    assert!(!covers("*.example", "example") && !covers("https://a.example", "a.example:443"));
}

#[test]
fn a_wildcard_covers_subdomains_only() {
    assert!(allows("*.example.com", "https://a.b.example.com"));
    for url in [
        "https://example.com",
        "https://badexample.com",
        "https://a.example.com.evil.test",
    ] {
        assert!(!allows("*.example.com", url), "{url}");
    }
}

#[test]
fn a_range_covers_every_spelling_of_its_addresses_and_no_name() {
    for url in [
        "http://10.1.2.3:81",
        "http://0x0a.1:81",
        "http://[::ffff:10.0.0.1]:81",
    ] {
        assert!(allows("10.0.0.0/8:81", url), "{url}");
    }
    assert!(allows("fd00::/8", "http://[fd12::1]") && allows("http://[::1]:81", "http://[::1]:81"));
    assert!(!allows("10.0.0.0/8", "http://intranet.test"));
}

#[test]
fn a_url_that_no_rule_could_name_exactly_is_not_a_destination() {
    for url in [
        "https://*/",
        "https://*.a.example",
        "wss://@.a.example./x",
        "http://a;b",
        "http://a.example:0",
    ] {
        assert_eq!(
            Destination::of(&url.parse().unwrap()),
            Err(InvalidRule::Nowhere),
            "{url}"
        );
    }
}

#[test]
fn a_rule_that_would_mislead_is_refused() {
    use InvalidRule::*;
    let cases = [
        ("ftp://a", Scheme),
        ("https://a/only", Path),
        ("a:1/x", Path),
        ("u@a", Path),
        ("a*.b", Host),
        ("", Host),
        ("a:0", Port),
        ("tcp://a", NoPort),
        ("tcp://a:1/db", Path),
    ];
    for (rule, error) in cases {
        assert_eq!(rule.parse::<NetRule>(), Err(error), "{rule}");
    }
}

#[test]
fn only_a_raw_rule_has_raw_destinations_and_it_has_no_others() {
    let rule = |text: &str| text.parse::<NetRule>().unwrap();
    let raw = Destination::new(Scheme::Raw, "db.example", 5432).unwrap();
    let own = rule(&raw.to_string());
    for web in ["*", "db.example", "db.example:5432", "http://db.example:*"].map(rule) {
        assert!(!web.matches(&raw) && !web.covers(&own), "{web}");
        assert!(!web.overlaps(&own) && !own.overlaps(&web), "{web}");
    }
    for text in ["tcp://db.example:5432", "tcp://*.example:*", "tcp://*:5432"] {
        let wide = rule(text);
        assert_eq!(wide.to_string(), text);
        assert!(wide.matches(&raw) && wide.covers(&own), "{wide}");
        assert!(!wide.matches(&raw.with_scheme(Scheme::Http)), "{wide}");
        assert!(!wide.covers(&rule("db.example:5432")), "{wide}");
    }
}
