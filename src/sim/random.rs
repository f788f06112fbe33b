//! Random numbers that hang only on a seed and on what they are drawn for.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Streams of one seed are independent, so drawing more from one leaves the others as they were.
pub fn stream(seed: u64, number: u64) -> ChaCha8Rng {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(number);
    random
}
