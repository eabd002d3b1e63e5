//! `--png`: the spectrum above the waterfall, on one frequency axis.
//!
//! It is drawn at twice its size and then halved, which smooths lines and spaces letters evenly.

use std::ops::Range;

use anyhow::{Result, anyhow};
use offramp::jobs::spectrum::{Options, Part, Row, Spectrum, Waterfall};
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::screen::level_range;
use super::summary;
use super::units::{self, date, quantity, seconds, trimmed};

const PAGE: (u32, u32) = (3200, 2560);
/// The heights of the title, the spectrum and the frequency axis; the waterfall has the rest.
const TITLE: u32 = 290;
const SPECTRUM: u32 = 900;
const AXIS: u32 = 150;
/// The widths beside the plots: blank, for their scales, and for the keys and the colour bar.
const EDGE: u32 = 50;
const SCALE: u32 = 180;
const RIGHT: u32 = 340;
/// Where the plots end, and where the keys start.
const PLOT_END: i32 = (PAGE.0 - RIGHT) as i32;
const KEYS: i32 = PLOT_END + 50;
const FONT: &str = "sans-serif";
const SMALL: u32 = 42;
const MEDIUM: u32 = 48;
const LARGE: u32 = 72;

const INK: RGBColor = RGBColor(34, 34, 34);
const GRID: RGBColor = RGBColor(215, 215, 215);
const AVERAGE: RGBColor = RGBColor(23, 92, 168);
const MAX_HOLD: RGBColor = RGBColor(238, 160, 70);
/// Neither this nor the grid's colour is in the waterfall's scale.
const LOSS: RGBColor = RGBColor(225, 30, 45);

type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, BitMapBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub fn png(part: &Part, spectrum: &Spectrum, options: &Options) -> Result<Vec<u8>> {
    // With a font of its own, the picture is the same on a server that has none.
    plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
        .map_err(|_| anyhow!("bad font"))?;
    let mut pixels = vec![u8::MAX; 3 * (PAGE.0 * PAGE.1) as usize];
    {
        let page = BitMapBackend::with_buffer(&mut pixels, PAGE).into_drawing_area();
        let (title, plots) = page.split_vertically(TITLE);
        let (upper, lower) = plots.split_vertically(SPECTRUM);
        let axis = FrequencyAxis::new(spectrum);
        draw_title(&title, part, spectrum, options)?;
        draw_spectrum(&upper, spectrum, &axis)?;
        let lower = lower.margin(0, EDGE / 2, 0, 0);
        part.waterfall.iter().try_for_each(|waterfall| draw_waterfall(&lower, part, waterfall, &axis))?;
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, PAGE.0 / 2, PAGE.1 / 2);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&halved(&pixels))?;
    Ok(file)
}

fn halved(pixels: &[u8]) -> Vec<u8> {
    let mut half = Vec::with_capacity(pixels.len() / 4);
    for lines in pixels.as_chunks::<6>().0.chunks_exact(PAGE.0 as usize) {
        let (upper, lower) = lines.split_at(lines.len() / 2);
        for (upper, lower) in upper.iter().zip(lower) {
            let sum =
                |at: usize| [upper[at], upper[at + 3], lower[at], lower[at + 3]].map(u16::from).iter().sum::<u16>();
            half.extend([0, 1, 2].map(|channel| (sum(channel) / 4) as u8));
        }
    }
    half
}

fn text(size: u32) -> TextStyle<'static> {
    (FONT, size).into_font().color(&INK)
}

fn tick(value: &f64) -> String {
    trimmed(*value, 6).replace('-', "−")
}

fn fill(area: &Area<'_>, columns: Range<i32>, lines: Range<i32>, colour: RGBColor) -> Result<()> {
    Ok(area.draw(&Rectangle::new([(columns.start, lines.start), (columns.end, lines.end)], colour.filled()))?)
}

struct FrequencyAxis {
    /// The hertz at the axis's 0, and in its unit.
    origin: f64,
    scale: f64,
    range: Range<f64>,
    title: String,
}

impl FrequencyAxis {
    fn new(spectrum: &Spectrum) -> FrequencyAxis {
        let (half, width) = (spectrum.points() / 2, spectrum.bin_width());
        let (centre, below) = (spectrum.frequency(half), (half - spectrum.first_distinct_bin()) as f64 * width);
        let span = below + half as f64 * width;
        // Beyond this, labels in full would be too long to compare.
        let origin = if span < centre.abs() / 1e5 { centre } else { 0.0 };
        let (scale, prefix) = units::prefix(((centre - origin).abs() + span / 2.0).min(span * 10.0));
        let name =
            if origin == 0.0 { "Frequency".into() } else { format!("Offset from {}", quantity(centre, 1e-3, "Hz")) };
        let start = (centre - origin - below - width / 2.0) / scale;
        FrequencyAxis { origin, scale, range: start..start + span / scale, title: format!("{name} ({prefix}Hz)") }
    }

    fn at(&self, hertz: f64) -> f64 {
        (hertz - self.origin) / self.scale
    }
}

fn draw_title(area: &Area<'_>, part: &Part, spectrum: &Spectrum, options: &Options) -> Result<()> {
    let lines = [
        (summary::tuning(&part.tuning), LARGE, 56),
        (format!("VITA 49 {}; {} from {}", part.stream, seconds(part.duration()), date(part.start)), SMALL, 150),
        (format!("{}; losses: {}", summary::method(spectrum, options), summary::losses(part)), SMALL, 208),
    ];
    for (line, size, top) in lines {
        let (width, _) = area.estimate_text_size(&line, &text(size))?;
        let size = size.min(size * (PAGE.0 - 2 * EDGE - SCALE) / width.max(1));
        area.draw_text(&line, &text(size), ((EDGE + SCALE) as i32, top))?;
    }
    Ok(())
}

/// A chart between the margins, with its axes drawn.
fn chart<'a, 'b>(
    area: &'a Area<'b>,
    x: &FrequencyAxis,
    y: (Range<f64>, &str),
    has_title: bool,
) -> Result<Chart<'a, 'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin_top(16).margin_left(EDGE).margin_right(RIGHT).y_label_area_size(SCALE);
    builder.x_label_area_size(if has_title { AXIS } else { AXIS * 2 / 3 });
    let mut chart = builder.build_cartesian_2d(x.range.clone(), y.0)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_labels(12).y_labels(10).max_light_lines(0).set_all_tick_mark_size(14);
    mesh.bold_line_style(GRID.stroke_width(2)).axis_style(INK.stroke_width(2));
    mesh.label_style(text(SMALL)).axis_desc_style(text(MEDIUM)).x_label_formatter(&tick).y_label_formatter(&tick);
    mesh.x_desc(if has_title { &*x.title } else { "" }).y_desc(y.1).draw()?;
    Ok(chart)
}

fn draw_key(area: &Area<'_>, top: i32, colour: RGBColor, name: &str) -> Result<()> {
    fill(area, KEYS..KEYS + 50, top + 10..top + 22, colour)?;
    Ok(area.draw_text(name, &text(SMALL), (KEYS + 66, top))?)
}

fn draw_spectrum(area: &Area<'_>, spectrum: &Spectrum, axis: &FrequencyAxis) -> Result<()> {
    let (first, average, max_hold) = (spectrum.first_distinct_bin(), spectrum.average(), spectrum.max_hold());
    let (bottom, top) = level_range(average.iter().chain(&max_hold).copied());
    let (levels, (left, above)) = (bottom..top + (top - bottom) / 16.0, area.get_base_pixel());
    let mut chart = chart(area, axis, (levels, "Power density (dBFS/Hz)"), false)?;
    for (levels, colour, name, line) in [(&max_hold, MAX_HOLD, "Max-hold", 0), (&average, AVERAGE, "Average", 1)] {
        let point = |bin: usize| chart.backend_coord(&(axis.at(spectrum.frequency(bin)), levels[bin].max(bottom)));
        let points = Vec::from_iter((first..levels.len()).map(point));
        // Several thin lines, as the joins of a thick one overshoot at sharp peaks.
        for (right, down) in [(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)] {
            let points = Vec::from_iter(points.iter().map(|(x, y)| (x - left + right, y - above + down)));
            area.draw(&PathElement::new(points, colour))?;
        }
        draw_key(area, 30 + 60 * line, colour, name)?;
    }
    if let Some(peak) = spectrum.peaks(1).first() {
        let (x, at) = (axis.at(peak.frequency), quantity(peak.frequency, spectrum.bin_width() / 10.0, "Hz"));
        let label = format!("{:.1} dBFS/Hz at {at}", peak.level).replace('-', "−");
        let (side, offset) =
            if x > axis.range.start.midpoint(axis.range.end) { (HPos::Right, -24) } else { (HPos::Left, 24) };
        let label = Text::new(label, (offset, 0), text(SMALL).pos(Pos::new(side, VPos::Bottom)));
        chart.draw_series([EmptyElement::at((x, peak.level)) + Circle::new((0, 0), 9, INK.filled()) + label])?;
    }
    Ok(())
}

fn colour(share: f64) -> RGBColor {
    let colorous::Color { r, g, b } = colorous::VIRIDIS.eval_continuous(share.clamp(0.0, 1.0));
    RGBColor(r, g, b)
}

/// From the middle of the noise's lower half to the strongest level.
fn colour_range(rows: &[Row]) -> Range<f64> {
    let mut levels = Vec::from_iter(rows.iter().filter_map(|row| row.levels.as_ref()).flatten().copied());
    levels.sort_unstable_by(f64::total_cmp);
    let (low, high) = (levels[levels.len() / 8], levels[levels.len() - 1]);
    level_range([low, high].into_iter()).0.max(low.floor())..high.max(low + 10.0).ceil()
}

fn draw_waterfall(area: &Area<'_>, part: &Part, waterfall: &Waterfall, axis: &FrequencyAxis) -> Result<()> {
    let rows = Vec::from_iter(waterfall.rows());
    let (levels, duration) =
        (colour_range(&rows), rows.len() as f64 * waterfall.row_len() as f64 / part.tuning.sample_rate);
    let (scale, prefix) = units::prefix(duration.min(1.0));
    let chart = chart(area, axis, (duration / scale..0.0, &format!("Time ({prefix}s)")), true)?;
    let ((columns, lines), (_, above)) = (chart.plotting_area().get_pixel_range(), area.get_base_pixel());
    let lines = lines.start - above..lines.end - above;
    let first = if part.tuning.format.is_real() { waterfall.columns() / 2 } else { 0 };

    // There are more pixels than rows or columns, so each is shown.
    for (index, row) in rows.iter().enumerate() {
        let lines = share_of(&lines, index, rows.len());
        fill(area, columns.clone(), lines.clone(), GRID)?;
        let cells = row.levels.as_ref().map_or(&[][..], |levels| &levels[first..]);
        for (index, level) in cells.iter().enumerate() {
            let colour = colour((level - levels.start) / (levels.end - levels.start));
            fill(area, share_of(&columns, index, cells.len()), lines.clone(), colour)?;
        }
        if row.has_gap {
            // Across the plot goes only the share that was lost, so that scattered losses hide no signal.
            let lost = (lines.len() as f64 * row.lost_samples as f64 / waterfall.row_len() as f64).round() as i32;
            (lost > 0).then(|| fill(area, columns.clone(), lines.end - lost..lines.end, LOSS)).transpose()?;
            fill(area, PLOT_END + 6..PLOT_END + 30, lines.start - 2..lines.end + 2, LOSS)?;
        }
    }
    if rows.iter().any(|row| row.has_gap) {
        draw_key(area, lines.end + 40, LOSS, if part.lost_samples > 0 { "Loss" } else { "Gap" })?;
    }
    draw_colour_bar(area, lines, levels)
}

/// One of `count` equal parts of a range.
fn share_of(range: &Range<i32>, index: usize, count: usize) -> Range<i32> {
    let edge = |index: usize| range.start + (index * range.len() / count) as i32;
    edge(index)..edge(index + 1)
}

fn draw_colour_bar(area: &Area<'_>, lines: Range<i32>, levels: Range<f64>) -> Result<()> {
    let (scale, right) = (RangedCoordf64::from(levels), KEYS + 50);
    for line in lines.clone() {
        fill(area, KEYS..right, line..line + 1, colour(f64::from(lines.end - line) / lines.len() as f64))?;
    }
    for level in scale.key_points(8) {
        let line = scale.map(&level, (lines.end, lines.start));
        fill(area, right..right + 14, line - 1..line + 1, INK)?;
        area.draw_text(&tick(&level), &text(SMALL).pos(Pos::new(HPos::Left, VPos::Center)), (right + 22, line))?;
    }
    Ok(area.draw_text("dBFS/Hz", &text(SMALL), (KEYS, lines.start - 66))?)
}
