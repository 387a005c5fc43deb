"""Genotypes with their covariates: matching people, scoring another cohort, and handing the score over."""

import pickle
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exported_models import in_sqlite, predict_from_table
from oracle import close
from plink_files import mean_filled, simulated_counts, write_plink

import lambdapath as lp

N, P = 150, 60
SHORT = {"l1_ratio": 0.9, "lambdas": [0.3, 0.1, 0.05], "tol": 1e-9}
AT = 0.05


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    rng = np.random.default_rng(0)
    counts = simulated_counts(N, P)
    chromosomes = [str(1 + j // 20) for j in range(P)]
    prefix = write_plink(tmp_path_factory.mktemp("plink") / "study", counts, chromosome=chromosomes)
    genotypes = lp.read_plink(prefix)
    people = genotypes.samples[["FID", "IID"]].assign(age=rng.normal(50, 8, N), sex=rng.choice(["f", "m"], N))
    people["height"] = mean_filled(counts)[:, ::7].sum(axis=1) + 0.1 * people["age"] + rng.normal(size=N)
    path = lp.fit_path(genotypes, "height", covariates=people, **SHORT)
    expected = path.predict(genotypes, AT, covariates=people)
    return SimpleNamespace(
        counts=counts, prefix=prefix, genotypes=genotypes, people=people, path=path, expected=expected
    )


def unpacked(study):
    return study.people[["age", "sex", "height"]].join(pd.DataFrame(study.counts).add_prefix("rs"))


def test_times_and_levels_to_check_by_follow_their_people(study):
    days = pd.date_range("2020-01-01", periods=N)
    people = study.people.assign(enrolled=days)[20:].sample(frac=1, random_state=0)
    options = SHORT | {"covariates": people, "forward": "enrolled", "outer": 2, "at": AT}
    found = lp.assess(study.genotypes, "height", by=["sex", "enrolled"], **options)
    scored = study.people.assign(predicted=found.predictions).dropna()
    assert scored.index.tolist() == list(range(63, N))
    close(found.by[:2][["observed", "predicted"]], scored.groupby("sex")[["height", "predicted"]].mean())
    assert found.by["level"][2].startswith(str(days[63].date()))


@pytest.mark.parametrize("store", [lambda table: table, pl.from_pandas])
def test_people_in_only_one_of_the_two_are_left_out_and_counted(study, store):
    people = study.people.assign(part=np.arange(N) % 3)
    people.loc[[30, 31], "age"] = np.nan
    strangers = people[:4].assign(IID=list("abcd"), sex="other", height=np.nan)
    table = store(pd.concat([people[20:], strangers]).sample(frac=1, random_state=0))
    options = SHORT | {"folds": "part", "missing": "drop", "terms": {"age": lp.Smooth(3)}}
    cv = lp.cv_path(study.genotypes, "height", covariates=table, **options)
    kept = unpacked(study).assign(part=people["part"])[20:].drop([30, 31])
    expected = lp.cv_path(kept, "height", penalty_factor={"age": 0, "sex": 0}, **options | {"missing": "impute"})
    close(cv.fold_scores, expected.fold_scores)
    assert (
        "leaving out 20 only in the genotypes and 4 only in the covariates.\nMissing values: 2 rows dropped."
        in repr(cv)
    )

    # Every result has a row for each genotyped person.
    for found, wanted in (
        (cv.predict(study.genotypes, covariates=table), expected.predict(kept)),
        (cv.out_of_fold(), expected.out_of_fold()),
    ):
        close(found[kept.index], wanted)
        assert np.isnan(found[:20]).all()
    close(cv.score(study.genotypes, covariates=table), expected.score(kept))
    close(cv.evaluate(study.genotypes, covariates=table).scores["score"], expected.evaluate(kept).scores["score"])


def test_ids_are_text_and_may_be_written_as_plink_2_does(study, tmp_path):
    numbered = lp.read_plink(
        write_plink(tmp_path / "numbered", study.counts, fid=["0"] * N, iid=list(map(str, range(N))))
    )
    tables = [
        study.people.assign(IID=np.arange(N) * 1.0),
        study.people.assign(IID=range(N)).drop(columns="FID").rename(columns={"IID": "#IID"}),
    ]
    for table in tables:
        close(lp.fit_path(numbered, "height", covariates=table[::-1], **SHORT).coefs, study.path.coefs)
    families = lp.cv_path(study.genotypes, "height", covariates=study.people, fold_groups="FID", folds=3, **SHORT)
    assert (families.fold_ids[::2] == families.fold_ids[1::2]).all()


def test_values_for_each_row_follow_the_genotypes_or_the_table_and_never_a_guess(study):
    table, y = study.people.drop(columns="height").sample(frac=1, random_state=0), study.people["height"]
    part = lp.fit_path(study.genotypes, "height", covariates=study.people.loc[table.index[:100]], **SHORT)
    for values in (y.to_numpy(), y[table.index[:100]].tolist()):
        close(lp.fit_path(study.genotypes, values, covariates=table[:100], **SHORT).coefs, part.coefs)
    close(lp.fit_path(study.genotypes, y[table.index], covariates=table, **SHORT).coefs, study.path.coefs)
    with pytest.raises(ValueError, match="different orders, so it is not clear which y follows"):
        lp.fit_path(study.genotypes, y.to_numpy(), covariates=table)


@pytest.mark.parametrize("keys", ["IID", ["FID", "IID"]])
def test_ids_in_an_index_are_matched(study, keys):
    genotypes, table = study.genotypes, study.people.sample(frac=1, random_state=0).set_index(keys)
    table = table[["age", "sex", "height"]]
    others, y = table[["age", "sex"]], table["height"][::-1]
    close(lp.fit_path(genotypes, "height", covariates=table, **SHORT).coefs, study.path.coefs)
    for covariates in (others, study.people[["age", "sex"]], study.people.drop(columns="height")[::-1]):
        close(lp.fit_path(genotypes, y, covariates=covariates, **SHORT).coefs, study.path.coefs)
    close(study.path.predict(genotypes, AT, covariates=table), study.expected)
    score = study.path.score(genotypes, at=AT, covariates=study.people)
    close(study.path.score(genotypes, y, at=AT, covariates=others), score)

    height, age = study.people["height"].to_numpy(), study.people["age"].to_numpy()
    for column in (table["age"], table["age"].rename(None)):
        found = lp.fit_path(genotypes, y, weights=table["age"], covariates=column, **SHORT)
        expected = lp.fit_path(genotypes, height, weights=age, covariates=age, **SHORT)
        close(found.predict(genotypes, AT, covariates=column), expected.predict(genotypes, AT, covariates=age))
    with pytest.raises(ValueError, match=r"y \(9, first in a row that it lacks"):
        lp.fit_path(genotypes, y[9:])
    kept = study.people.index.isin(study.people.sample(frac=1, random_state=0).index[:-9])
    close(
        lp.fit_path(genotypes, y[9:], missing="drop", **SHORT).coefs,
        lp.fit_path(genotypes[kept], height[kept], **SHORT).coefs,
    )
    in_order = study.people[["age", "sex"]]
    for kind, ours, theirs in (
        (lp.PathRegressor, y, height),
        (lp.PathClassifier, y > y.median(), height > y.median()),
        (lp.PathSurvival, y.abs().to_frame().assign(event=1), np.column_stack([abs(height), np.ones(N)])),
    ):
        found = kind(lam=0.05).fit(genotypes, ours, table["age"], covariates=others)
        expected = kind(lam=0.05).fit(genotypes, theirs, age, covariates=in_order)
        close(found.coef_, expected.coef_)
        close(found.score(genotypes, ours, covariates=others), expected.score(genotypes, theirs, covariates=in_order))


def test_another_index_that_holds_the_ids_in_another_order_is_refused(study):
    table = study.people.set_index("IID").rename_axis("mouse")[["age", "height"]]
    for y, covariates in ((table["height"][::-1], None), ("height", table[::-1])):
        with pytest.raises(ValueError, match="holds the genotypes' IIDs in another order"):
            lp.fit_path(study.genotypes, y, covariates=covariates)
    assert lp.fit_path(study.genotypes, "height", covariates=table, **SHORT).converged.all()
    # Row numbers are no IDs, even where the people are named by numbers.
    numbered = lp.Genotypes.from_array(study.counts)[::-1]
    assert lp.fit_path(numbered, study.people["height"], **SHORT).converged.all()


def test_the_first_row_in_a_message_is_the_first_of_the_callers(study):
    table = study.people[::-1].reset_index(drop=True)
    marked = table.index.isin([4, 70, 120])
    with pytest.raises(ValueError, match=r"'age' \(3, first in row 4\).*'age' is another trait"):
        lp.fit_path(study.genotypes, "height", covariates=table.assign(age=table["age"].mask(marked)))
    with pytest.raises(ValueError, match=r"y \(3, first in row 4\)"):
        lp.fit_path(study.genotypes, table.set_index("IID")["height"].mask(marked))
    for code in (-9, -999):
        with pytest.warns(UserWarning, match=r"3 cells \(first in row 4\)"):
            lp.fit_path(
                study.genotypes, "height", covariates=table.assign(age=table["age"].mask(marked, code)), **SHORT
            )
    with pytest.raises(ValueError, match=r"first in row 4\)"):
        study.path.predict(study.genotypes, AT, covariates=table.assign(sex=table["sex"].mask(marked, "x")))


def test_the_summary_of_several_traits_has_the_covariates_and_the_people(study):
    table = study.people.assign(weight=study.people["height"].mask(study.people.index < 30))[20:]
    each = lp.cv_each(study.genotypes, ["height", "weight"], covariates=table, missing="drop", folds=3, **SHORT)
    assert repr(each).splitlines()[1:4] == [
        "Unpenalized covariates: age, sex.",
        "People: matched by ID, leaving out 20 only in the genotypes.",
        "Missing values: 0 to 10 rows dropped.",
    ]


def test_bad_tables_of_people(study):
    people = study.people
    case = np.arange(N) % 2 + 1
    for table, options, message in [
        (pd.concat([people, people[7:8]]), {}, "lists the person 'F3 0007' more than once: in row 7 and in row 150"),
        (people.assign(IID=[f"s{i}" for i in range(N)]), {}, "no person in common with study.fam.*'F0 s0'.*'F0 0000'"),
        (people.assign(FID=people["IID"]), {}, "Some IIDs agree, but their FIDs do not"),
        (people.assign(IID=range(N)), {}, "leading zeros"),
        (people.rename(columns={"IID": "eid"}), {}, "name it IID instead"),
        (people.drop(columns=["FID", "IID"])[:100], {}, "has 100 rows, but X has 150.*give it a column IID"),
        (people.assign(age=people["age"].mask(people.index == 140))[::-1], {}, r"'age' \(1, first in row 9\)"),
        (people.assign(height=np.where(np.arange(N) < 3, 0, case)), {}, "has 0 in 3 of its rows.*beside 1 and 2"),
        (people.assign(height=np.where(np.arange(N) < 3, -9, case)), {"family": "binomial"}, "has -9 in 3 of its rows"),
        (people, {"terms": {"rs3": lp.Steps()}}, "terms names the variant 'rs3'"),
        (people, {"interactions": [("sex", "rs3")]}, "interactions names the variant 'rs3'"),
        (people, {"categorical": ["rs3"]}, "categorical names 'rs3', which is not a covariate"),
    ]:
        with pytest.raises(ValueError, match=message):
            lp.fit_path(study.genotypes, "height", covariates=table, **options)
    assert lp.fit_path(study.genotypes, np.arange(N) % 3, family="poisson", lambdas=[0.1]).converged.all()
    with pytest.warns(UserWarning, match="'height' has -9 in 3 cells"):
        lp.fit_path(
            study.genotypes,
            "height",
            covariates=people.assign(height=(people["height"] + 150).mask(people.index < 3, -9)),
            **SHORT,
        )


def test_terms_for_every_variable_are_for_the_covariates(study):
    options = {"terms": "smooth", "interactions": "all", "missing": "indicate"}
    path = lp.fit_path(study.genotypes, "height", covariates=study.people, **SHORT | options)
    assert [name for name in path.feature_names if "rs" in name] == [f"rs{j}" for j in range(P)]
    assert path.feature_names[-1] == "age:sex=m"


def other_cohort(study, folder, **changes):
    """Write the same people with the variants in reverse order, and the alleles of every other one swapped."""
    swapped = np.arange(P) % 2 == 1
    variants = {
        "sid": study.genotypes.variants["ID"].to_numpy(object),
        "allele_1": np.where(swapped, "g", "A"),
        "allele_2": np.where(swapped, "a", "G"),
    }
    for name, values in changes.items():
        for j, value in values.items():
            variants[name][j] = value
    counts = np.where(swapped, 2 - study.counts, study.counts)[:, ::-1]
    return lp.read_plink(
        write_plink(folder / "other", counts, **{name: values[::-1] for name, values in variants.items()})
    )


def test_variants_are_matched_by_id_and_alleles(study, tmp_path):
    other = other_cohort(study, tmp_path, allele_1={0: "0"})
    study.path.save(tmp_path / "model.json")
    for model in (study.path, lp.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(study.path))):
        close(model.predict(other, AT, covariates=study.people[::-1]), study.expected, 1e-12)
        close(model.predict(other, AT, "terms", covariates=study.people).sum(axis=1), study.expected, 1e-12)
        assert repr(model) == repr(study.path)


def test_a_needed_variant_that_is_absent_repeated_or_has_other_alleles(study, tmp_path):
    unused = int(np.flatnonzero(study.path.coef(AT)[2:] == 0)[0])
    other = other_cohort(study, tmp_path, sid={0: "gone", 7: "lost", unused: "rs14"}, allele_2={21: "T"})
    message = r"other.bim has 2 absent \('rs0', 'rs7'\), 1 repeated \('rs14'\), 1 with other alleles .*absent='mean'"
    with pytest.raises(ValueError, match=message):
        study.path.predict(other, AT, covariates=study.people)
    counts = study.counts.copy()
    counts[:, [0, 7, 14, 21]] = np.nan
    close(
        study.path.predict(other, AT, covariates=study.people, absent="mean"),
        study.path.predict(counts, AT, covariates=study.people),
        1e-12,
    )


def test_variants_without_an_id_of_their_own_are_matched_by_position(study, tmp_path):
    ids = [".", *["twin"] * 14, *(f"rs{j}" for j in range(15, P))]
    positions = np.append([-9] * 8, 100 * np.arange(9, P + 1))
    genotypes = lp.read_plink(write_plink(tmp_path / "unnamed", study.counts, sid=ids, bp_position=positions))
    path = lp.fit_path(genotypes, "height", covariates=study.people, **SHORT)
    close(path.predict(genotypes, AT, covariates=study.people), study.expected)
    with pytest.warns(UserWarning, match="no ID of their own"), pytest.warns(UserWarning, match="negative position"):
        path.to_score_file(tmp_path / "weights.tsv", AT)


def test_every_export_fills_a_missing_call(study):
    table = unpacked(study)
    close(in_sqlite(study.path.to_sql(AT), table)["prediction"], study.expected, 1e-9)
    close(predict_from_table(study.path.effects(AT), table)[0].sum(axis=1), study.expected, 1e-9)
    close(study.path.predict(table, AT), study.expected, 1e-12)
    assert f"rs0, {np.nanmean(study.counts[:, 0]):.6g};" in " ".join(study.path.equation(AT).split())


def test_plink_2_reproduces_the_score(study, program, tmp_path):
    study.path.to_score_file(tmp_path / "weights.tsv", AT)
    other = other_cohort(
        study, tmp_path, allele_1=dict.fromkeys(range(1, P, 2), "G"), allele_2=dict.fromkeys(range(1, P, 2), "A")
    )
    command = [
        program("plink2"),
        "--bfile",
        "other",
        "--nonfounders",
        "--score",
        "weights.tsv",
        "1",
        "4",
        "6",
        "header",
        "cols=+scoresums",
    ]
    subprocess.run([*command, "--threads", "1", "--memory", "640"], cwd=tmp_path, check=True, capture_output=True)
    scores = pd.read_csv(tmp_path / "plink2.sscore", sep="\t")["SCORE1_SUM"]
    parts = study.path.predict(other, AT, "terms", covariates=study.people)
    close(scores, parts.filter(like="rs").sum(axis=1), 1e-5)
    weights = pd.read_csv(tmp_path / "weights.tsv", sep="\t", index_col="rsID")
    assert weights.loc["rs21", ["chr_name", "chr_position", "effect_allele", "other_allele"]].tolist() == [
        2,
        2200,
        "A",
        "G",
    ]
    assert weights.loc["rs21", "allelefrequency_effect"] == pytest.approx(np.nanmean(study.counts[:, 21]) / 2)


def test_a_score_needs_genotypes_their_alleles_and_one_output(study, tmp_path):
    y = study.people["height"].to_numpy()
    for X, response, message in [
        (mean_filled(study.counts), y, "is for a model of genotypes"),
        (lp.Genotypes.from_array(study.counts), y, "needs the variants' alleles"),
        (study.genotypes, np.c_[y, y**2], "has 2 outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            lp.fit_path(X, response, lambdas=[0.1]).to_score_file(tmp_path / "weights.tsv")


def test_the_other_procedures_take_genotypes(study):
    table, people = unpacked(study)[10:], study.people[10:]
    together = {"penalty_factor": {"age": 0, "sex": 0}, "missing": "impute"}
    nested = {"outer": np.arange(N - 10) % 3, "at": AT} | SHORT
    found = lp.assess(study.genotypes, "height", covariates=people, **nested)
    close(found.predictions[10:], lp.assess(table, "height", **together, **nested).predictions)
    assert (
        lp.stability(study.genotypes, "height", covariates=people, pairs=2).table.iloc[:, 0].str.startswith("rs").all()
    )
    close(
        lp.infer(study.genotypes, "height", covariates=people, on=["sex", "rs7"]),
        lp.infer(table, "height", on=["sex", "rs7"], **together),
    )
    known = study.people.drop(columns="height")
    model = lp.PathRegressor(lam=AT, l1_ratio=0.9, tol=1e-9).fit(
        study.genotypes, study.people["height"], covariates=known
    )
    close(model.predict(study.genotypes[:, ::-1], covariates=known), study.expected)


def test_the_weights_are_drawn_on_their_chromosomes(study):
    (axes,) = study.path.plot_genome(AT, scale="original", labels=1).axes
    x, y = axes.collections[0].get_offsets().T
    coefs = study.path.coef(AT)[2:]
    close(y, coefs[coefs != 0], 1e-12)
    assert (np.diff(x) > 0).all()
    assert (np.abs(x[:, None] - axes.get_xticks()).argmin(axis=1) == np.flatnonzero(coefs) // 20).all()
    assert [text.get_text() for text in axes.texts] == [f"rs{np.abs(coefs).argmax()}"]


def test_each_trait_is_searched_as_it_would_be_alone(study):
    people = study.people.assign(weight=study.people["height"] ** 2 / 10, status=np.arange(N) % 3)
    people["waist"] = people["weight"].mask(people.index % 9 == 0) + people["age"]
    people = people[7:].sample(frac=1, random_state=0)
    traits, options = ["height", "weight", "waist", "status"], {"folds": 3, "missing": "drop"} | SHORT
    with pytest.warns(UserWarning, match="'status'.*missing case-control status"):
        each = lp.cv_each(study.genotypes, traits, covariates=people, **options)
    for k, trait in enumerate(traits[:3]):
        table = people[["FID", "IID", "age", "sex", trait]]
        alone = lp.cv_path(study.genotypes, trait, covariates=table, **options)
        assert repr(each[trait]).splitlines()[:6] == repr(alone).splitlines()[:6]
        close(each[trait].fold_scores, alone.fold_scores)
        close(each.predict(study.genotypes, covariates=people)[:, k], alone.predict(study.genotypes, covariates=table))
