//! Finding the error in what a failed program has printed last.

use scavenge_common::text::last_lines;

const LINES_KEPT: usize = 4;
const LINES_LOOKED_AT: usize = 60;

/// The last few lines up to the error, which is the very last. Python prints its trace before the
/// error, but Octave, R, MATLAB and Julia print theirs after it.
pub fn up_to_the_error(log_tail: &str) -> String {
    // MATLAB brackets its errors with characters that a backspace erases.
    let text = last_lines(&log_tail.replace("{\x08", "").replace("}\x08", ""), LINES_LOOKED_AT);
    let lines = Vec::from_iter(text.lines());
    let error = [of_octave, of_r, of_matlab, of_julia].iter().find_map(|find| find(&lines));
    let Some((start, end)) = error.filter(|(start, end)| start < end) else {
        return last_lines(&text, LINES_KEPT);
    };
    let words = Vec::from_iter(lines[start..end].iter().flat_map(|it| it.split_whitespace()));
    last_lines(&format!("{}\n{}", lines[..start].join("\n"), words.join(" ")), LINES_KEPT)
}

/// The first line of an error, and the line after its last.
type Span = Option<(usize, usize)>;

fn of_octave(lines: &[&str]) -> Span {
    let is_an_afterword = |it: &str| it.starts_with("error: ignoring const execution_exception");
    let end = lines.iter().rposition(|it| !is_an_afterword(it) && !it.starts_with(' '))?;
    let has_a_trace = lines[end] == "error: called from";
    if !has_a_trace && !lines.last().is_some_and(|it| is_an_afterword(it)) {
        return None;
    }
    let end = end + usize::from(!has_a_trace);
    Some((lines[..end].iter().rposition(|it| it.starts_with("error: "))?, end))
}

fn of_r(lines: &[&str]) -> Span {
    lines.last().filter(|it| **it == "Execution halted")?;
    let start = lines.iter().rposition(|it| it.starts_with("Error"))?;
    let after = ["Calls: ", "In addition: ", "Backtrace:", "Execution halted"];
    let length =
        lines[start..].iter().position(|it| after.iter().any(|end| it.starts_with(end)))?;
    Some((start, start + length))
}

fn of_matlab(lines: &[&str]) -> Span {
    let is_a_frame = |it: &&str| it.starts_with("Error in ") && it.contains(" (line ");
    let mut end = lines.len() - usize::from(lines.last()?.starts_with("ERROR: MATLAB error"));
    // A frame is followed by its line of code, and in later releases by a line of carets.
    while let Some(frame) = (end.saturating_sub(3)..end).rfind(|it| is_a_frame(&lines[*it])) {
        end = frame;
    }
    let heading = (end.saturating_sub(3)..end).rfind(|it| lines[*it].starts_with("Error using "));
    (end < lines.len()).then_some((heading.unwrap_or(end.saturating_sub(1)), end))
}

fn of_julia(lines: &[&str]) -> Span {
    let start = lines.iter().rposition(|it| it.starts_with("ERROR: "))?;
    lines[start..].contains(&"Stacktrace:").then_some((start, start + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_is_the_error_and_no_part_of_a_trace() {
        let cases = [
            (
                "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'x'\n",
                "KeyError: 'x'",
            ),
            (
                "go\nerror: no file a.mat\nerror: called from\n    recon at line 2 column 3\n",
                "error: no file a.mat",
            ),
            (
                "error: boom\nerror: ignoring const execution_exception& while preparing to exit\n",
                "error: boom",
            ),
            (
                "Error in file(file, \"rt\") : \n  cannot open the connection\nCalls: read.csv -> file\nIn addition: Warning message:\nIn file() :\n  no a.csv\nExecution halted\n",
                "Error in file(file, \"rt\") : cannot open the connection",
            ),
            ("Error: object 'x' not found\nExecution halted\n", "Error: object 'x' not found"),
            (
                "go\n{\x08Error using load\nUnable to find file 'a.mat'.\n\nError in read (line 2)\nload(f)\n^^^^\n\nError in recon (line 9)\nread(f)\n}\x08\nERROR: MATLAB error Exit Status: 0x00000001\n",
                "Error using load Unable to find file 'a.mat'.",
            ),
            ("Index exceeds 3.\n\nError in recon (line 9)\nx(4)\n", "Index exceeds 3."),
            (
                "ERROR: LoadError: boom\nStacktrace:\n [1] f()\n   @ Main a.jl:1\n",
                "ERROR: LoadError: boom",
            ),
            ("error: one\nit went on\nfatal: two\n", "fatal: two"),
            ("Error in recon (line 9)\n", "Error in recon (line 9)"),
        ];
        for (printed, error) in cases {
            assert_eq!(up_to_the_error(printed).lines().last(), Some(error), "{printed}");
        }
        assert_eq!(up_to_the_error(""), "");
    }
}
