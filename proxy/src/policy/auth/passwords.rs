//! Compares a password with its hash.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use rota_protocol::config::PasswordHash;

pub fn matches(hash: PasswordHash, password: &[u8]) -> bool {
    let are_equal = |left: &[u8], right: &[u8]| verify_slices_are_equal(left, right).is_ok();
    let text = str::from_utf8(password);
    match hash {
        PasswordHash::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
        PasswordHash::Sha256Crypt(hash) => {
            text.is_ok_and(|it| sha_crypt::sha256_check(it, hash).is_ok())
        }
        PasswordHash::Sha512Crypt(hash) => {
            text.is_ok_and(|it| sha_crypt::sha512_check(it, hash).is_ok())
        }
        PasswordHash::Md5Crypt {
            magic,
            salt,
            digest,
        } => are_equal(
            &md5_crypt(magic, salt.as_bytes(), password),
            digest.as_bytes(),
        ),
        PasswordHash::Sha1(encoded) => {
            let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            decoded
                .split_at_checked(SHA1_OUTPUT_LEN)
                .is_some_and(|(expected, salt)| {
                    let found = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[password, salt].concat());
                    are_equal(found.as_ref(), expected)
                })
        }
        PasswordHash::Plain(expected) => are_equal(expected.as_bytes(), password),
    }
}

/// The MD5 scheme of crypt(3). Apache's variant, the default of `htpasswd`, has another `magic`,
/// and no maintained crate has it.
fn md5_crypt(magic: &str, salt: &[u8], password: &[u8]) -> Vec<u8> {
    const ALPHABET: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    /// The bytes of the digest, in the order in which they are encoded.
    const ORDER: [usize; 16] = [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11];

    let alternate = Md5::digest([password, salt, password].concat());
    let mut start = [password, magic.as_bytes(), salt].concat();
    start.extend(alternate.iter().cycle().take(password.len()));
    let bits =
        (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    start.extend(bits.map(|bit| if bit == 1 { 0 } else { password[0] }));

    let mut sum = Md5::digest(start);
    for round in 0..1000 {
        let [first, last] = if round % 2 == 1 {
            [password, &sum]
        } else {
            [&sum, password]
        };
        let unless_divisible = |divisor, part| if round % divisor == 0 { &[][..] } else { part };
        sum = Md5::digest(
            [
                first,
                unless_divisible(3, salt),
                unless_divisible(7, password),
                last,
            ]
            .concat(),
        );
    }
    let number = u128::from_le_bytes(ORDER.map(|index| sum[index]));
    (0..22)
        .map(|digit| ALPHABET[(number >> (6 * digit) & 63) as usize])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_hash_takes_its_password_and_no_other() {
        for hash in [
            "$apr1$SYcmvwvE$ed.95OdmeTlAirOugA.9k1",
            "$1$60pEYPyu$ulNFmv0dJpKzIMkvzkKYj0",
            "$5$3BSy1FBiK4Qtig2p$nyWGG.a7YN1zj4UUnj.tWqDv/M4HOYaKwVpzyVVuA17",
            "$6$ayKfmz//PSdYMugD$Qk2Y5BrKhwySiPqDmG22IoXq10nW1Ruu/72NIalH\
             N7Oo.fTiGncs.F18pradZJKKpwygRjmSdWPxhzomYzKF41",
            "$2y$04$eKyEmIqHws0BwzqI2AUQLe406Kl8ZOc4rG/dQw63tiTq17/Qf4MNG",
            "{SHA}rXIc1UUlPdWIulkLUqEO/ZZbHQ0=",
            "{SSHA}Uelzim0Ilt80QHOBFvf4ucfaySJzYWx0",
            "{PLAIN}a sécret of 20 bytes",
        ] {
            let hash = PasswordHash::parse(hash).unwrap();
            assert!(matches(hash, "a sécret of 20 bytes".as_bytes()), "{hash:?}");
            assert!(
                !matches(hash, b"a secret of 20 bytes") && !matches(hash, b""),
                "{hash:?}"
            );
        }
    }
}
