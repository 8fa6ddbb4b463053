//! Fuzzes the text reader: damaged programs either read, and then print and read back, or give an error with a place.

use super::{Choices, generator, seeds};
use crate::ir::first_difference;
use crate::support::Random;
use crate::tensor::{DType, Tensor};
use crate::text::{self, Form};
use crate::transform::bind_params;

/// Split at blanks.
const TOKENS: &str = r#"( ) [ ] { } , ; : . % @ ? _ = => -> - " \ /* */ // # é 0 -1 1e999f 99999999999999999999 9223372036854775807
4294967296 fn let if else match match? ref def type extern free_var meta[relay.Constant][0] meta[ #[prelude] #[metadata] %0 %n @main
End Link( Tensor[ () float32 bool None True axis= %"a\x41" [A] A"#;

fn printed(module: &crate::ir::Module) -> String {
    let mut bytes = Vec::new();
    text::print(module, Form::Graph, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// A generated program, or the same as it is printed with a constant in its metadata.
fn sound_text(seed: u64) -> String {
    let program = generator::program(seed);
    if !seed.is_multiple_of(3) {
        return program.text;
    }
    let (name, shape) = &program.inputs[0];
    let constant = [(name.clone(), Tensor::zeros(DType::F32, shape).unwrap())];
    printed(&bind_params(&text::parse(&program.text, "sound").unwrap(), "main", &constant).unwrap())
}

fn damage(text: &str, random: &mut Random) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    let tokens: Vec<&str> = TOKENS.split_whitespace().collect();
    for _ in 0..1 + random.below(2) {
        let start = random.below(bytes.len() + 1);
        let word = bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let end = bytes.len().min(start + random.pick(&[0, 1, 3, 20, word, word, word]));
        let replacement = match random.below(8) {
            0 => Vec::new(),
            1 => vec![random.below(256) as u8],
            2 => text.as_bytes()[random.below(text.len())..].iter().copied().take(random.below(30)).collect(),
            3 if random.one_in(4) => return bytes[..start].to_vec(),
            _ => random.pick(&tokens).into(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

#[test]
fn damaged_text_reads_or_is_refused_with_a_place() {
    for seed in seeds(0..100) {
        let (sound, mut random) = (sound_text(seed), Random::new(seed));
        for _ in 0..30 {
            let bytes = damage(&sound, &mut random);
            let shown = String::from_utf8_lossy(&bytes);
            let read = std::panic::catch_unwind(|| {
                text::decode(&bytes, "damaged").and_then(|text| text::parse(&text, "damaged"))
            });
            match read.unwrap_or_else(|_| panic!("seed {seed} panics on:\n{shown}")) {
                Ok(module) => {
                    let again = text::parse(&printed(&module), "printed")
                        .unwrap_or_else(|error| panic!("{error}\nfrom:\n{shown}"));
                    assert_eq!(first_difference(&module, &again), None, "from:\n{shown}");
                }
                Err(error) => {
                    let is_clear = error.place().is_some() && error.code() != crate::support::ErrorCode::Internal;
                    assert!(is_clear, "{error}\nfrom:\n{shown}");
                }
            }
        }
    }
}
