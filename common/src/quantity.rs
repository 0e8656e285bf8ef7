//! Amounts as people write them, in options and in a table's cells.

use crate::seats::{MOST_DEVICES, WHOLE_GPU};
use crate::time::seconds;
use bytesize::ByteSize;
use std::time::Duration;

pub const LONGEST: Duration = seconds(366 * 86400);
const MOST_CPUS: u32 = 65536;

/// Parses a duration, which must have a unit and be above zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(span) if span > LONGEST => Err("a duration is at most a year".into()),
        Ok(span) if span >= Duration::from_millis(1) => Ok(span),
        _ => Err("a duration is above zero and needs a unit, as in 90s, 30m or 1h30m".into()),
    }
}

/// A duration, or a time limit as sbatch spells it. A bare number has no unit, and is refused.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    match parse_time(text) {
        Some(limit) if text.contains([':', '-']) => Ok(limit.min(LONGEST)),
        _ => duration(text),
    }
}

/// sbatch's `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, rounded up to minutes as Slurm does.
/// `None` for no limit, and for anything else, which Slurm will judge.
pub fn parse_time(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(d, clock)| (Some(d), clock));
    let number = |part: &str| part.parse::<u32>().ok().map(u64::from);
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let units: &[u64] = match (days, parts.len()) {
        (None, 1 | 2) => &[60, 1],
        (_, 1..=3) => &[3600, 60, 1],
        _ => return None,
    };
    let clock: u64 = parts.iter().zip(units).map(|(part, unit)| part * unit).sum();
    let total = days.map_or(Some(0), number)? * 86400 + clock;
    (total > 0).then(|| seconds(total.div_ceil(60) * 60))
}

/// A number of bytes, as in 500M or 20G.
pub fn size(text: &str) -> Result<u64, String> {
    // As for sbatch, the units are powers of 1024.
    let size = format!("{}iB", text.trim_end_matches(['i', 'B', 'b'])).parse::<ByteSize>();
    size.map(|it| it.as_u64()).or(Err("a size is a number with a unit, as in 500M or 20G".into()))
}

/// Parses an amount of memory into MiB. A bare number counts MiB, as for sbatch.
pub fn memory(text: &str) -> Result<u32, String> {
    let bytes = size(text)
        .or_else(|cause| text.parse::<f64>().map_or(Err(cause), |_| size(&format!("{text}M"))))?;
    match u32::try_from(bytes.div_ceil(1 << 20)) {
        Ok(mebibytes @ 1..0x4000_0000) => Ok(mebibytes),
        _ => Err("an amount of memory is above zero and below 1024T".into()),
    }
}

/// Parses a number of GPUs into thousandths, rounded down so that three tasks of 0.3333 share one
/// GPU.
pub fn gpus(text: &str) -> Result<u32, String> {
    match text.parse::<f64>() {
        Ok(count)
            if (0.001..1.0).contains(&count)
                || (count.fract() == 0.0 && (0.0..=MOST_DEVICES as f64).contains(&count)) =>
        {
            Ok((count * f64::from(WHOLE_GPU) + 1e-6) as u32)
        }
        _ => Err(format!(
            "give a whole number up to {MOST_DEVICES}, or a fraction below 1, as in 0.25"
        )),
    }
}

pub fn cpus(text: &str) -> Result<u32, String> {
    let count = whole(text).and_then(|it| u32::try_from(it).ok());
    let count = count.filter(|it| (1..=MOST_CPUS).contains(it));
    count.ok_or_else(|| format!("give a whole number from 1 to {MOST_CPUS}"))
}

pub fn priority(text: &str) -> Result<i32, String> {
    whole(text).ok_or_else(|| "give a whole number, as in 10 or -1".into())
}

/// Parses a whole number, which may end in `.0`: pandas writes 4 as 4.0 in a column that has an
/// empty cell.
fn whole(text: &str) -> Option<i32> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_sbatch_reads_them() {
        let minutes = |text| parse_time(text).map(|time| time.as_secs() / 60);
        let texts = ["90", "1:30", "2:00:00", "1-2", "1-0:30", "0", "UNLIMITED", "1h"];
        let expected = [Some(90), Some(2), Some(120), Some(1560), Some(1470), None, None, None];
        assert_eq!(texts.map(minutes), expected);
    }

    #[test]
    fn memory_reads_as_for_sbatch() {
        for text in ["1536", "1536.0", "1536M", "1.5G", "1.5 GB", "1.5gb", "1.5GiB"] {
            assert_eq!(memory(text), Ok(1536), "{text}");
        }
        for text in ["", "0", "-1", "lots", "NaN", "inf", "1e99", "9999999999999G"] {
            assert!(memory(text).is_err(), "{text}");
        }
    }
}
