//! Bandwidth against size, as SVG.

use indicatif::BinaryBytes;
use plotters::prelude::*;

use crate::common::Result;
use crate::report::Row;

pub fn svg(title: &str, (unit, scale): (&str, f64), rows: &[Row]) -> Result<String> {
    let points = |figure: fn(&Row) -> Option<f64>| -> Vec<(f64, f64)> {
        rows.iter().filter_map(|row| Some(((row.size.max(1) as f64).log2(), figure(row)? / scale))).collect()
    };
    let (peaks, averages) = (points(Row::peak), points(|row| Some(row.average())));
    let top = peaks.iter().chain(&averages).map(|point| point.1).fold(1e-9, f64::max) * 1.1;
    let (left, right) =
        averages.iter().fold((64.0, 0.0), |(left, right), &(x, _)| (x.min(left), x.max(right)));

    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, (900, 520)).into_drawing_area();
        area.fill(&WHITE)?;
        // At least six powers of two are shown, so that every label falls on one.
        let spare = ((6.0 - (right - left)) / 2.0).max(0.5);
        let mut chart = ChartBuilder::on(&area)
            .caption(title, ("sans-serif", 24))
            .margin(20)
            .x_label_area_size(50)
            .y_label_area_size(80)
            .build_cartesian_2d((left - spare).max(0.0)..(right + spare).max(6.0), 0.0..top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .x_labels(12)
            .x_label_formatter(&|power| BinaryBytes(power.exp2() as u64).to_string().replace(".00", ""))
            .x_desc("Size of a write")
            .y_desc(unit)
            .label_style(("sans-serif", 16))
            .draw()?;
        for (name, points, color) in
            [("peak", peaks, RGBColor(230, 140, 30)), ("average", averages, RGBColor(20, 90, 180))]
        {
            if !points.is_empty() {
                let style = color.filled().stroke_width(2);
                chart
                    .draw_series(LineSeries::new(points, style).point_size(3))?
                    .label(name)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font(("sans-serif", 16))
            .background_style(WHITE)
            .draw()?;
        area.present()?;
    }
    Ok(text)
}
