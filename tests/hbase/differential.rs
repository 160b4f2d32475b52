//! The stock Java client does the same on HBase and on widecol, and must get the same results and exception classes.

mod differences;
mod filters;
mod history;
#[path = "../../server/engine/tests/filter_model/random.rs"]
mod random;
mod words;

use std::collections::BTreeSet;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::peer::{Hbase, Java, output_of};
use crate::support::{Server, seeds};

/// The lines for Script.java.
#[derive(Default)]
struct Script {
    lines: Vec<Line>,
    seed: u64,
    pauses: usize,
}

struct Line {
    text: String,
    seed: u64,
    may_fail_in_hbase: bool,
}

impl Script {
    fn add(&mut self, text: impl Into<String>) {
        self.add_unless(text.into(), false);
    }

    /// Its answers are not compared if HBase fails.
    fn add_unless(&mut self, text: String, may_fail_in_hbase: bool) {
        self.pauses += usize::from(text == "pause");
        self.lines.push(Line { text, seed: self.seed, may_fail_in_hbase });
    }

    /// The table for the lines that follow. A family comes with its versions.
    fn create(&mut self, families: &[(&str, u32)], split_keys: &[Bytes]) {
        let families = words::list(families, |(name, versions)| format!("{} {versions}", words::hex(name)));
        self.add(format!("create t{} {families} {}", self.lines.len(), words::list(split_keys, |key| words::hex(key))));
    }

    fn operations(&self) -> usize {
        self.lines.len() - self.pauses
    }
}

/// Few, so that they meet often.
struct Vocabulary {
    keys: Vec<Bytes>,
    qualifiers: Vec<Bytes>,
    values: Vec<Bytes>,
}

impl Vocabulary {
    fn draw(random: &mut StdRng, keys: usize) -> Self {
        let mut words = |count, lengths: std::ops::Range<usize>| -> Vec<Bytes> {
            let word =
                |_| (0..random.random_range(lengths.clone())).map(|_| *b"\0aab\xff".choose(random).unwrap()).collect();
            (0..count).map(word).collect::<BTreeSet<_>>().into_iter().collect()
        };
        // HBase's filters read past the end of a short key or value, and fail to jump over an empty qualifier.
        Self { keys: words(keys, 3..4), qualifiers: words(5, 1..4), values: words(4, 2..3) }
    }
}

/// What the program prints on HBase, and on widecol.
fn outputs(hbase: &Hbase, java: &Java, class: &str, input: &str) -> [String; 2] {
    let server = Server::start(&[]);
    std::thread::scope(|scope| {
        let run = |address| scope.spawn(move || output_of(&mut java.run(address, class), input));
        [hbase.address(), &server.address].map(run).map(|thread| thread.join().unwrap())
    })
}

#[test]
#[ignore = "needs Java and Maven, and HBase's ports"]
fn random_operations_and_a_tour_of_admin_calls_go_as_on_hbase() {
    let mut script = Script::default();
    for seed in seeds(2) {
        let (mut random, history) = (StdRng::seed_from_u64(seed), history::history);
        script.seed = seed;
        for add in
            [history, history, history, filters::trees, filters::regular_expressions, filters::longs, filters::decimals]
        {
            add(&mut script, &mut random);
        }
    }
    let (hbase, java) = (Hbase::start(), Java::compile());
    let input = String::from_iter(script.lines.iter().map(|line| format!("{}\n", line.text)));
    let [theirs, ours] = outputs(&hbase, &java, "Script", &input);
    assert_eq!([&theirs, &ours].map(|output| output.lines().count()), [script.lines.len(); 2]);
    let mut differences = Vec::new();
    for (number, (line, (theirs, ours))) in script.lines.iter().zip(theirs.lines().zip(ours.lines())).enumerate() {
        if ours != theirs && !(line.may_fail_in_hbase && theirs.starts_with("thrown")) {
            differences.push(format!(
                "TEST_SEED={}, line {}: {}\nwidecol: {ours}\nHBase:   {theirs}",
                line.seed,
                number + 1,
                line.text
            ));
        }
    }
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/hbase-script");
    std::fs::write(path, input).unwrap();
    std::fs::write(format!("{path}.differences"), differences.join("\n")).unwrap();
    let first = differences[..differences.len().min(5)].join("\n");
    assert!(differences.is_empty(), "{} operations of {path} differ, the first being:\n{first}", differences.len());
    println!("{} operations agree, {} of them in an exception", script.operations(), ours.matches("thrown").count());

    let [theirs, ours] = outputs(&hbase, &java, "AdminTour", "");
    let differences = Vec::from_iter(theirs.lines().zip(ours.lines()).filter(|(theirs, ours)| theirs != ours));
    assert!(differences.is_empty() && ours.ends_with("the end\n"), "as HBase and widecol have them: {differences:#?}");
    println!("{} admin calls agree", ours.lines().count() - 1);
}
