# The peers of terms.py. Arguments: the job, and a folder with train.csv. It writes seconds.txt there.
job <- commandArgs(TRUE)[1]
setwd(commandArgs(TRUE)[2])
train <- read.csv("train.csv")
variables <- setdiff(names(train), "y")

if (job == "glmnet") {
  suppressMessages(library(glmnet))
  knots <- read.csv("knots.csv")
  X <- do.call(cbind, lapply(variables, function(name) 1 * outer(train[[name]], knots[[name]], ">=")))
  lambdas <- scan("lambdas.txt", quiet = TRUE)
  seconds <- system.time(cv.glmnet(X, train$y, family = "poisson", lambda = lambdas, standardize = FALSE))
} else {
  suppressMessages(library(mgcv))
  smooths <- reformulate(sprintf("s(%s)", variables), "y")
  seconds <- system.time(fit <- gam(smooths, data = train, select = TRUE, method = "REML"))
  write(predict(fit, read.csv("test.csv")), "predictions.txt", 1)
}
write(seconds[["elapsed"]], "seconds.txt")
