//! Bandwidth against size, one curve for each program.

use std::path::Path;

use plotters::prelude::*;

use crate::Result;

pub fn draw(path: &Path, device: &str, curves: &[(&str, Vec<(f64, f64)>)]) -> Result<()> {
    let top = curves.iter().flat_map(|(_, points)| points).map(|point| point.1).fold(0.0, f64::max);
    let area = SVGBackend::new(path, (720, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(format!("RDMA write bandwidth on {device}"), ("sans-serif", 20))
        .margin(20)
        .x_label_area_size(40)
        .y_label_area_size(50)
        .build_cartesian_2d(1..23, 0.0..top * 1.1)?;
    let size = |power: &i32| indicatif::BinaryBytes(1 << power).to_string().replace(".00", "");
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_label_formatter(&size)
        .x_desc("size of a write")
        .y_desc("MiB/s")
        .draw()?;
    for ((name, points), color) in curves.iter().zip([RGBColor(0, 114, 178), RGBColor(213, 94, 0)]) {
        let line = LineSeries::new(
            points.iter().map(|&(size, rate)| (size.log2() as i32, rate)),
            color.stroke_width(2),
        );
        chart
            .draw_series(line)?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], color.stroke_width(2)));
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).draw()?;
    Ok(area.present()?)
}
