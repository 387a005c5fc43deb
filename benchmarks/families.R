# The peer of families.py. Arguments: a folder with the data, the rows, the level and the width.
arguments <- commandArgs(TRUE)
setwd(arguments[1])
n <- as.integer(arguments[2])
read_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
X <- matrix(read_doubles("X.bin"), n)
y <- read_doubles("y.bin")
# conquer standardizes with the divisor n - 1, and returns its fits in order of increasing lambda.
lambdas <- rev(read_doubles("lambdas.bin")) * sqrt((n - 1) / n)

suppressMessages(library(conquer))
seconds <- system.time(
  fit <- conquer.reg(X, y, lambdas, tau = as.numeric(arguments[3]), kernel = "logistic", h = as.numeric(arguments[4]))
)
writeBin(c(seconds[["user.self"]] + seconds[["sys.self"]], fit$bandwidth, fit$coeff), "fit.bin")
