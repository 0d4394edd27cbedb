# Writes the R files in this directory: Rscript make_r_files.R
plots <- data.frame(
  x = c(1.5, NA, 3), count = c(1L, 2L, NA), soil = factor(c("Löß", NA, "clay"), c("Löß", "clay")),
  day = as.Date(c("2024-02-29", NA, "1850-01-02")),
  time = as.POSIXct(c("2024-02-29 23:30:00", NA, "2024-07-01 00:00:00"), tz = "Europe/Berlin"),
  row.names = c("a", "b", "c")
)
plots$rating <- structure(c(2, 1, 2), labels = c(low = 1, high = 2),
                          class = c("haven_labelled", "vctrs_vctr", "double"))
saveRDS(plots, "plots.rds")
sites <- structure(data.frame(x = c(7, 8), z = c(1, 2)), class = c("tbl_df", "tbl", "data.frame"))
constant <- 1
save(plots, sites, constant, file = "workspace.rda", compress = "xz")
