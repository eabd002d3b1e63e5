//! NVIDIA's OpenCL compiler ignores `#line` in its messages, so they are mended here.

const UNNAMED: &str = "<kernel>";

/// Makes each `<kernel>:LINE` say what the `#line` directives of `source` make of it.
pub(super) fn with_true_lines(log: &str, source: &str) -> String {
    let mend = |message: &str| {
        let (line, rest) = message.strip_prefix(UNNAMED)?.strip_prefix(':')?.split_once(':')?;
        let (mut name, mut number) = (UNNAMED, 1);
        for earlier in source.lines().take(line.parse::<usize>().ok()?.saturating_sub(1)) {
            let directive = earlier.strip_prefix("#line ").map(|rest| rest.split_once(' ').unwrap_or((rest, name)));
            (number, name) = directive
                .and_then(|(number, name)| Some((number.parse::<usize>().ok()?, name.trim_matches('"'))))
                .unwrap_or((number + 1, name));
        }
        Some(format!("{name}:{number}:{rest}"))
    };
    Vec::from_iter(log.lines().map(|message| mend(message).unwrap_or_else(|| message.into()))).join("\n")
}

#[test]
fn lines_follow_the_directives() {
    let source = "a\n#line 1\nb\n#line 1 \"my file\"\nc\nd";
    let log = "<kernel>:3:1: error: b\n  b\n<kernel>:6:2: error: d";
    assert_eq!(with_true_lines(log, source), "<kernel>:1:1: error: b\n  b\nmy file:2:2: error: d");
}
