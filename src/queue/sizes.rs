//! The sizes of a queue pair: what the program demands, and the defaults, which yield to the adapter.
//!
//! No query tells what fits. mlx5, for one, limits the send depth times the size of an entry, which grows with
//! the segments, the inline size and windows. So when the adapter refuses, [`Demands::negotiate`] tries.
#![forbid(unsafe_code)]

use crate::error::{Action, Error};

/// The sizes that a queue pair is made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    pub(super) send_depth: usize,
    pub(super) receive_depth: usize,
    pub(super) max_segments: usize,
    pub(super) max_inline: usize,
    /// Whether the send queue has room to bind windows.
    pub(super) windows: bool,
}

/// The sizes that the program has set.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demands {
    pub(super) send_depth: Option<usize>,
    pub(super) receive_depth: Option<usize>,
    pub(super) max_segments: Option<usize>,
    pub(super) max_inline: Option<usize>,
    pub(super) windows: Option<bool>,
}

/// One of the numbers in [`Sizes`].
#[derive(Clone, Copy)]
struct Dimension {
    name: &'static str,
    field: fn(&mut Sizes) -> &mut usize,
    least: usize,
}

/// In the order in which defaults get what room there is, and in which demands are blamed.
const DIMENSIONS: [Dimension; 4] = [
    Dimension { name: "the send depth", field: |sizes| &mut sizes.send_depth, least: 1 },
    Dimension { name: "the receive depth", field: |sizes| &mut sizes.receive_depth, least: 0 },
    Dimension { name: "the number of segments", field: |sizes| &mut sizes.max_segments, least: 1 },
    Dimension { name: "the inline size", field: |sizes| &mut sizes.max_inline, least: 0 },
];

impl Dimension {
    fn of(self, mut sizes: Sizes) -> usize {
        *(self.field)(&mut sizes)
    }

    fn with(self, mut sizes: Sizes, value: usize) -> Sizes {
        *(self.field)(&mut sizes) = value;
        sizes
    }

    /// The largest value up to `most` that fits beside the rest of `sizes`. The least one is known to.
    fn largest(self, sizes: Sizes, most: usize, fits: &impl Fn(Sizes) -> bool) -> usize {
        if fits(self.with(sizes, most)) {
            return most;
        }
        let (mut accepted, mut refused) = (self.least, most);
        while refused - accepted > 1 {
            let middle = accepted.midpoint(refused);
            if fits(self.with(sizes, middle)) { accepted = middle } else { refused = middle }
        }
        accepted
    }
}

impl Sizes {
    const DEFAULT: Self =
        Self { send_depth: 64, receive_depth: 63, max_segments: 1, max_inline: 32, windows: true };
    const LEAST: Self =
        Self { send_depth: 1, receive_depth: 0, max_segments: 1, max_inline: 0, windows: false };
}

impl Demands {
    /// The demands, and the defaults for the rest.
    pub(super) fn wishes(&self) -> Sizes {
        self.or(Sizes::DEFAULT)
    }

    fn or(&self, rest: Sizes) -> Sizes {
        Sizes {
            send_depth: self.send_depth.unwrap_or(rest.send_depth),
            receive_depth: self.receive_depth.unwrap_or(rest.receive_depth),
            max_segments: self.max_segments.unwrap_or(rest.max_segments),
            max_inline: self.max_inline.unwrap_or(rest.max_inline),
            windows: self.windows.unwrap_or(rest.windows),
        }
    }

    /// The sizes that meet every demand and as much of the defaults as `fits`; `None` if not even the least do.
    ///
    /// # Errors
    /// Names a demand that is too large, and the most that it can be beside the others.
    pub(super) fn negotiate(&self, fits: impl Fn(Sizes) -> bool) -> Result<Option<Sizes>, Error> {
        let (mut sizes, wishes) = (self.or(Sizes::LEAST), self.wishes());
        if !fits(sizes) {
            return blame(sizes, &fits).map_or(Ok(None), Err);
        }
        for dimension in DIMENSIONS {
            if dimension.of(sizes) < dimension.of(wishes) {
                sizes = dimension.with(sizes, dimension.largest(sizes, dimension.of(wishes), &fits));
            }
        }
        sizes.windows |= wishes.windows && fits(Sizes { windows: true, ..sizes });
        Ok(Some(sizes))
    }
}

/// The error for `demanded`, which does not fit; `None` if no smaller sizes do either.
fn blame(demanded: Sizes, fits: &impl Fn(Sizes) -> bool) -> Option<Error> {
    let least = Sizes { windows: demanded.windows, ..Sizes::LEAST };
    if !fits(least) {
        return None;
    }
    let too_large = |dimension: Dimension, others: Sizes| {
        let asked = dimension.of(demanded);
        let limit = dimension.largest(others, asked, fits);
        Error::too_large(Action::MakeQueuePair, dimension.name, asked as u64, limit as u64)
    };
    let fits_alone = |dimension: Dimension| fits(dimension.with(least, dimension.of(demanded)));
    let is_enough_to_lower = |dimension: &Dimension| fits(dimension.with(demanded, dimension.least));
    if let Some(dimension) = DIMENSIONS.into_iter().find(is_enough_to_lower) {
        let error = too_large(dimension, demanded);
        return Some(match fits_alone(dimension) {
            true => error.with_help("the adapter takes that much only if the other sizes are smaller"),
            false => error,
        });
    }
    // No one change is enough, so meet the demands in turn and blame the first that fails.
    let mut met = least;
    for dimension in DIMENSIONS {
        met = dimension.with(met, dimension.of(demanded));
        if !fits(met) {
            return Some(too_large(dimension, met).with_help("other sizes are too large as well"));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An adapter that limits the bytes of its send queue, as mlx5 does.
    fn fits(sizes: Sizes) -> bool {
        let data = sizes.max_inline.max(sizes.max_segments.saturating_mul(16));
        let entry = data.saturating_add(if sizes.windows { 192 } else { 48 });
        entry <= 1024 && sizes.send_depth.saturating_mul(entry) <= 16_000 && sizes.receive_depth <= 40
    }

    #[test]
    fn demands_are_met_or_their_true_limit_is_named() {
        let (mut random, mut refusals) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            let mut size = |most: usize| random.bool().then(|| random.usize(1..most));
            let demands = Demands {
                send_depth: size(300),
                receive_depth: size(45),
                max_segments: size(70),
                max_inline: size(1100),
                windows: size(3).map(|choice| choice == 1),
            };
            match demands.negotiate(fits) {
                Ok(sizes) => assert!(sizes.is_some_and(|sizes| fits(sizes) && demands.or(sizes) == sizes)),
                Err(error) if error.to_string().contains("as well") => {}
                Err(error) => {
                    let named = DIMENSIONS.iter().find(|one| error.to_string().contains(one.name)).unwrap();
                    let limit = error.limit().unwrap() as usize;
                    let fits_with = |value| fits(named.with(demands.or(Sizes::LEAST), value));
                    assert!(fits_with(limit) && !fits_with(limit + 1), "{demands:?}: {error}");
                    refusals += 1;
                }
            }
        }
        assert!(refusals > 200, "{refusals}");
    }

    #[test]
    fn windows_yield_first_then_inline_data_then_the_depths() {
        let agreed = |demands: Demands| demands.negotiate(fits).unwrap().unwrap();
        let deep = |depth| Demands { send_depth: Some(depth), ..Demands::default() };
        let lowered = Sizes { receive_depth: 40, ..Sizes::DEFAULT };
        assert_eq!(agreed(Demands::default()), lowered);
        assert_eq!(agreed(deep(200)), Sizes { send_depth: 200, windows: false, ..lowered });
        assert_eq!(agreed(deep(250)), Sizes { send_depth: 250, max_inline: 16, windows: false, ..lowered });
        let wide = agreed(Demands { max_inline: Some(952), ..Demands::default() });
        assert_eq!(wide, Sizes { send_depth: 16, max_inline: 952, windows: false, ..lowered });
    }
}
