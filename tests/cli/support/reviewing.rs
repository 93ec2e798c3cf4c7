//! Scripted agents whose transcripts there is something to review in, and ways to read the findings.

use super::{Lab, text};
use serde_json::{Value, json};

impl Lab {
    /// Writes the agent `stepping`, whose `script` can use the functions in `fixtures/review/steps.sh`.
    pub fn write_stepping_agent(&self, script: &str) {
        let command = format!("{}\n{script}", include_str!("../../../fixtures/review/steps.sh"));
        self.write("agents/stepping.yaml", &json!({"format": "claude-code", "command": command}).to_string());
    }

    /// The lab's one finding that has `words` in its text.
    #[track_caller]
    pub fn finding(&self, words: &str) -> Value {
        let all = self.run("findings --json").ok().array();
        let found: Vec<_> = all.iter().filter(|finding| text(&finding["text"]).contains(words)).collect();
        assert_eq!(found.len(), 1, "{words}: {all:#?}");
        found[0].clone()
    }

    /// Looks each quote up as a reader would: in the step that `show` prints, or in the line of the file.
    #[track_caller]
    pub fn assert_quotes_are_there(&self, findings: &[Value]) {
        for finding in findings {
            let citations = finding["citations"].as_array().unwrap();
            assert!(citations.len() >= finding["attempts"].as_array().unwrap().len(), "{finding}");
            for citation in citations {
                let attempt = text(&citation["attempt"]);
                let cited = if citation["step"].is_null() {
                    let file = self.read(&format!(".labctl/attempts/{attempt}/{}", text(&citation["file"])));
                    file.lines().nth(citation["line"].as_u64().unwrap() as usize - 1).unwrap().to_owned()
                } else {
                    let printed = self.run(&format!("show --transcript --json {attempt}")).ok().stdout;
                    let entries = printed.lines().map(|line| line.parse::<Value>().unwrap());
                    entries
                        .filter(|entry| entry["step"] == citation["step"])
                        .map(|entry| text(&entry["text"]))
                        .collect()
                };
                assert!(cited.contains(&text(&citation["quote"])), "{citation}");
            }
        }
    }
}
