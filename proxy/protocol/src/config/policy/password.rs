//! The hashes that an htpasswd file holds. The operator and the proxy read them with this code.

use std::ops::RangeInclusive;

/// Each step doubles the time of a check. At 14 it is about a second.
const BCRYPT_COSTS: RangeInclusive<u32> = 4..=14;
const MAX_SHA_ROUNDS: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PasswordHash<'a> {
    Bcrypt(&'a str),
    Sha256Crypt(&'a str),
    Sha512Crypt(&'a str),
    /// `magic` is `$apr1$` or `$1$`.
    Md5Crypt {
        magic: &'a str,
        salt: &'a str,
        digest: &'a str,
    },
    /// The digest and then any salt, in base64.
    Sha1(&'a str),
    Plain(&'a str),
}

impl<'a> PasswordHash<'a> {
    /// The error never quotes the hash.
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        if let Some(digest) = text.strip_prefix("{SHA}").or(text.strip_prefix("{SSHA}")) {
            return Ok(Self::Sha1(digest));
        }
        if let Some(password) = text.strip_prefix("{PLAIN}") {
            return Ok(Self::Plain(password));
        }
        match Vec::from_iter(text.split('$'))[..] {
            ["", "2a" | "2b" | "2x" | "2y", cost, rest] if rest.len() == 53 => {
                if !cost.parse().is_ok_and(|cost| BCRYPT_COSTS.contains(&cost)) {
                    return Err("has a bcrypt cost that is not from 4 to 14");
                }
                Ok(Self::Bcrypt(text))
            }
            ["", name @ ("apr1" | "1"), salt, digest] if digest.len() == 22 => Ok(Self::Md5Crypt {
                magic: &text[..name.len() + 2],
                salt,
                digest,
            }),
            ["", "5" | "6", rounds, _, _] if !has_few_rounds(rounds) => {
                Err("has over 1,000,000 rounds")
            }
            ["", "5", .., _, digest] if digest.len() == 43 => Ok(Self::Sha256Crypt(text)),
            ["", "6", .., _, digest] if digest.len() == 86 => Ok(Self::Sha512Crypt(text)),
            _ => Err("is not a bcrypt, apr1 or SHA hash: make one with htpasswd -nB"),
        }
    }
}

fn has_few_rounds(field: &str) -> bool {
    let rounds = field.strip_prefix("rounds=").and_then(|it| it.parse().ok());
    rounds.is_some_and(|rounds: u32| rounds <= MAX_SHA_ROUNDS)
}
