# Runs glmnet at its default tolerance on a workload: Rscript solve.R FOLDER. The files are those of exchange.py.
for (package in c("glmnet", "jsonlite", "survival")) suppressMessages(library(package, character.only = TRUE))
setwd(commandArgs(trailingOnly = TRUE))
numbers <- function(file) readBin(file, numeric(), file.size(file) / 8)
resident <- function(field) 1024 * as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE)))

task <- read_json("task.json", simplifyVector = TRUE)
rows <- task$shape[1]
call <- list(
  x = if (task$sparse) {
    sparseMatrix(i = numbers("rows"), p = numbers("starts"), x = numbers("values"), dims = task$shape, index1 = FALSE)
  } else array(numbers("values"), task$shape),
  y = numbers("y"), family = task$family, alpha = task$l1_ratio, cox.ties = "breslow"
)
if (task$family == "cox") call$y <- Surv(head(call$y, rows), tail(call$y, rows))
if (file.size("lambdas") > 0) call$lambda <- numbers("lambdas")
if (task$nonnegative) call$lower.limits <- 0
if (task$cv) call$foldid <- rep_len(1:10, rows)
# Arguments go by name, so that R does not copy the data into the recorded call.
run <- function() do.call(if (task$cv) "cv.glmnet" else "glmnet", sapply(names(call), as.name), envir = list2env(call))
timed <- function() {
  began <- Sys.time()
  fit <<- run()
  as.numeric(difftime(Sys.time(), began, units = "secs"))
}

invisible(gc())
cat("5", file = "/proc/self/clear_refs")
before <- resident("VmRSS")
times <- timed()
memory <- resident("VmHWM") - before
while (sum(times) < 3 && length(times) < 500) times <- c(times, timed())

if (task$cv) fit <- fit$glmnet.fit
coefs <- as.matrix(if (is.list(fit$beta)) Reduce(rbind, fit$beta) else fit$beta)
intercepts <- if (is.null(fit$a0)) 0 * fit$lambda else fit$a0
writeBin(unname(c(min(times), memory, length(fit$lambda), fit$lambda, intercepts, coefs)), "answer")
