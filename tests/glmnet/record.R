# Writes answers.json for test_glmnet_answers.py, which makes the same data. Run it in this folder.
suppressMessages(library(glmnet))
scattered <- function(k) (sin(seq_len(60) * k) * 1000) %% 1
X <- sapply(1:5, function(j) j * scattered(j) + scattered(9))
eta <- X[, 1] - X[, 2] / 2 + X[, 4] / 4
amount <- 10 * (eta + scattered(6))
yes <- 1 * (eta + 2 * scattered(6) > 1.8)
count <- floor(2 * scattered(6) * exp(eta))
kind <- findInterval(eta + scattered(7), c(1, 1.6))
died <- survival::Surv(ceiling(10 * scattered(6) / exp(eta)), scattered(7) < 0.8)
weights <- 0.5 + scattered(8)
lambdas <- c(0.2, 0.05, 0.01)
exact <- list(thresh = 1e-16, maxit = 1e7)

fit <- function(y, ..., x = X) {
  found <- coef(glmnet(x, y, lambda = lambdas, control = exact, ...))
  slopes <- function(own) unname(t(as.matrix(tail(own, ncol(x)))))
  if (is.list(found)) unname(lapply(found, slopes)) else slopes(found)
}
curve <- function(y, ...) {
  found <- cv.glmnet(X, y, lambda = lambdas, foldid = rep(1:4, 15), control = exact, ...)
  rbind(unname(found$cvm), unname(found$cvsd))
}

jsonlite::write_json(list(
  version = as.character(packageVersion("glmnet")),
  lasso = fit(amount, weights = weights),
  mix = fit(amount, alpha = 0.5),
  ridge = fit(amount, alpha = 0),
  factors = fit(amount, penalty.factor = c(0, 1, 2, 4, Inf)),
  limits = fit(amount, lower.limits = -1, upper.limits = 5),
  responses = fit(cbind(amount, count), family = "mgaussian"),
  binomial = fit(yes, family = "binomial", alpha = 0.5),
  poisson = fit(count, family = "poisson", offset = log(weights)),
  multinomial = fit(kind, family = "multinomial", alpha = 0.5),
  grouped = fit(kind, family = "multinomial", type.multinomial = "grouped"),
  breslow = fit(died, family = "cox", cox.ties = "breslow"),
  efron = fit(died, family = "cox", cox.ties = "efron"),
  constant = fit(amount, intercept = FALSE, standardize = FALSE, x = cbind(X, 1)),
  lambda_max = glmnet(X, amount)$lambda[1],
  lambda_max_with_limits = glmnet(X, amount, upper.limits = 0)$lambda[1],
  curve = curve(amount, weights = weights),
  curve_binomial = curve(yes, family = "binomial"),
  curve_mse = curve(yes, family = "binomial", type.measure = "mse"),
  curve_mae = curve(yes, family = "binomial", type.measure = "mae"),
  curve_cox = curve(died, family = "cox", cox.ties = "breslow")
), "answers.json", digits = I(7), auto_unbox = TRUE)
