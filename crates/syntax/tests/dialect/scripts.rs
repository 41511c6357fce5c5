use std::collections::BTreeMap;

use bergsql_syntax::{Position, is_complete, parse, split, substitute};

#[test]
fn scripts_split_only_at_semicolons_that_end_statements() {
    let cases: &[(&str, &[&str])] = &[
        ("", &[]),
        (" ;; -- a; b\n/* c; /* d; */ e; */ ;", &[]),
        ("a; b;c", &["a", "b", "c"]),
        ("-- first\na -- last\n;", &["a"]),
        ("a ';''' \";\" `;`; b", &["a ';''' \";\" `;`", "b"]),
        ("a $$;$$ $x$ $$; $x$; b E'\\';'; c '\\'; d", &["a $$;$$ $x$ $$; $x$", "b E'\\';'", "c '\\'", "d"]),
        ("a /*! ; DROP TABLE t; */ b", &["a /*! ; DROP TABLE t; */ b"]),
        ("\u{feff}é 'ü';\r\n日本;\r\n", &["é 'ü'", "日本"]),
        ("-- old Mac\ra;\rb", &["a", "b"]),
        ("a; b 'open; c;", &["a", "b 'open; c;"]),
        ("a;\n/* open; b", &["a", "/* open; b"]),
    ];
    for (script, expected) in cases {
        let pieces = split(script);
        assert_eq!(pieces.iter().map(|piece| piece.text).collect::<Vec<_>>(), *expected, "{script}");
        assert!(pieces.iter().all(|piece| script[piece.offset..].starts_with(piece.text)), "{script}");
    }
}

#[test]
fn an_error_is_found_again_in_its_script() {
    let script = "SELECT 'é'; SELECT );\r\n\r\n  SELECT\r\n 'open";
    let place = |index: usize| {
        let piece = split(script)[index];
        parse(piece.text).unwrap_err().position.unwrap().within(piece.start)
    };
    assert_eq!(place(1), Position { line: 1, column: 20 });
    assert_eq!(place(2), Position { line: 4, column: 2 });
    assert_eq!(script.chars().nth(place(2).char_offset(script) - 1), Some('\''));
}

#[test]
fn a_long_script_on_one_line_splits() {
    let script = "SELECT 'é';".repeat(100_000);
    assert_eq!(split(&script).last().unwrap().offset, script.len() - "SELECT 'é';".len());
}

#[test]
fn a_prompt_waits_for_the_closing_semicolon() {
    for text in ["", "-- note", "a;", "a; -- note", "a ';';\n", "a ._b;"] {
        assert!(is_complete(text), "{text}");
    }
    for text in ["a", "a; b", "a ';", "a \";", "a $$;", "a /* ;", "a -- ;"] {
        assert!(!is_complete(text), "{text}");
    }
}

#[test]
fn variables_are_replaced_outside_strings_comments_and_casts() {
    let values = [("n", "-5"), ("s", "it's; \"x\" :n"), ("int", "no")];
    let variables = BTreeMap::from(values.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let cases = [
        ("é = :n, :n", "é = -5, -5"),
        ("1-:n", "1- -5"),
        (":'s'", "'it''s; \"x\" :n'"),
        ("a.:\"s\"", "a.\"it's; \"\"x\"\" :n\""),
    ];
    for (text, expected) in cases {
        assert_eq!(substitute(text, &variables), expected);
    }
    let untouched = "':n' \":n\" $$:n$$ /* :n */ a::int b: n c[1:m] :'m' -- :n";
    assert_eq!(substitute(untouched, &variables), untouched);
}
