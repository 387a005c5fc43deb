"""The command line on genotypes, with the files of phenotypes and covariates that geneticists have."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import close
from plink_files import mean_filled, simulated_counts, write_plink

import lambdapath as lp

N = 90
FIT = "--bfile chr1 --bfile chr2 --target height --lambdas 0.1"


@pytest.fixture
def people(run):
    rng = np.random.default_rng(0)
    counts = simulated_counts(N, 20)
    write_plink("chr1", counts[:, :12])
    write_plink("chr2", counts[:, 12:], 12, chromosome=["2"] * 8)
    table = (
        lp.read_plink("chr1").samples[["FID", "IID"]].assign(age=rng.integers(20, 70, N), sex=rng.choice(["f", "m"], N))
    )
    table["height"] = (170 + mean_filled(counts)[:, ::5].sum(axis=1) + rng.normal(size=N)).round(2)
    table = table[5:].sample(frac=1, random_state=0)
    table.to_csv("people.tsv", sep="\t", index=False)
    return table


def fitted(table, target="height", **options):
    return lp.fit_path(lp.read_plink(["chr1", "chr2"]), target, covariates=table, lambdas=[0.1], **options)


def assert_same_fit(done, expected):
    assert done.status == 0, done.err
    found = json.loads(done.out)["coefficients"]
    close([found.get(name, [0])[0] for name in expected.feature_names], expected.coef())


@pytest.mark.parametrize(
    "layout",
    [
        lambda text: text,
        lambda text: "#" + text,
        lambda text: text.replace("\t", " "),
        lambda text: text.replace("\t", ","),
        lambda text: "".join(line.replace("\t", " ", 1) + "\r\n" for line in text.splitlines()),
        lambda text: "".join("".join(f"{cell:>9}" for cell in line.split()) + " \n" for line in text.splitlines()),
        lambda text: text.replace("\t", " ", 4),
        lambda text: text.replace("FID\tIID", '"fid"\t"iid"').replace("\t", " "),
    ],
)
def test_the_layouts_of_a_phenotype_file(run, people, layout):
    Path("pheno.txt").write_text(layout(Path("people.tsv").read_text()), newline="")
    assert_same_fit(run(f"fit pheno.txt {FIT} --json"), fitted(people))


def test_covariates_in_files_of_their_own_and_files_without_a_header(run, people):
    people[["FID", "IID", "height"]].to_csv("pheno.txt", sep=" ", index=False, header=False)
    people[["FID", "IID", "age"]][::-1].to_csv("age.csv", index=False)
    people[["IID", "sex"]][3:].to_parquet("sex.parquet")
    line = "fit pheno.txt --no-header --covar age.csv --covar sex.parquet --json " + FIT.replace("height", "3")
    assert "sex.parquet lacks 3 of the 85 people in pheno.txt" in run(line).err
    assert_same_fit(run(f"{line} --missing drop"), fitted(people[3:]))

    fam = lp.read_plink("chr1").samples.assign(PHENO=np.arange(N) % 2 + 1, second_trait=np.arange(N) / 7)
    fam.to_csv("cases.fam", sep=" ", index=False, header=False)
    done = run("fit cases.fam --drop SEX --json " + FIT.replace("height", "PHENO"))
    assert_same_fit(done, fitted(fam[["IID", "PHENO"]], "PHENO", family="binomial"))


@pytest.mark.parametrize("code", [0, -9])
def test_a_missing_case_control_status_gets_its_remedy(run, people, code):
    status = np.where(np.arange(len(people)) < 4, code, (people["height"] > people["height"].median()) + 1)
    people.assign(height=status).to_csv("pheno.txt", sep=" ", index=False)
    refused = run(f"fit pheno.txt {FIT}")
    assert refused.status == 2
    assert "In pheno.txt: " in refused.err
    done = run(f"fit pheno.txt {FIT} --json {refused.err.rpartition('--na')[1]}{refused.err.rpartition('--na')[2]}")
    assert_same_fit(done, fitted(people.assign(height=status)[4:], family="binomial"))


def test_minus_nine_is_a_code_wherever_nothing_is_near_it(run, people):
    people = people.assign(height=people["height"] - 175, change=np.arange(len(people)) % 30 - 15)
    coded = people.copy()
    coded.loc[people.index[0], "height"], coded.loc[people.index[1], "sex"] = -9, "-9"
    coded.drop(columns="change").to_csv("pheno.txt", sep=" ", index=False)
    assert "Columns 'sex', 'height' have -9 in 2 cells" in run(f"fit pheno.txt {FIT}").err
    done = run(f"fit pheno.txt {FIT} --json --na -9 --missing drop")
    assert_same_fit(done, fitted(people[2:].drop(columns="change")))
    people.to_csv("pheno.txt", sep=" ", index=False)
    assert_same_fit(run(f"fit pheno.txt {FIT} --json"), fitted(people))


def test_from_the_files_to_a_score_and_predictions(run, people):
    done = run(f"cv people.tsv {FIT} --folds 3 --model m.json --score-file w.tsv")
    assert "leaving out 5 only in the genotypes" in done.out
    expected = fitted(people)
    close(pd.read_csv("w.tsv", sep="\t")["effect_weight"], expected.coef()[2:][expected.coef()[2:] != 0])

    pd.concat([people[:1].assign(IID="stranger"), people]).to_csv("new.txt", sep=" ", index=False)
    done = run("predict m.json new.txt --bfile chr2 --bfile chr1 --keep IID")
    found = pd.read_csv(io.StringIO(done.out), dtype={"IID": str})
    assert found["IID"].tolist() == ["stranger", *people["IID"]]
    assert np.isnan(found["prediction"][0])
    close(found["prediction"][1:], expected.predict(lp.read_plink(["chr1", "chr2"]), covariates=people)[people.index])

    assert "--absent mean" in run("predict m.json new.txt --bfile chr1").err
    assert run("evaluate m.json new.txt --bfile chr1 --absent mean").status == 0
    assert "fitted on genotypes, so it needs --bfile" in run("predict m.json new.txt").err
    for command in ("assess --outer 2 --at 0.1 --report r.html", "stability --pairs 2", "each --folds 2"):
        assert run(f"{command} people.tsv {FIT}").status == 0
    assert "rs5" in run("infer people.tsv --bfile chr1 --target height --on rs5").out


def test_a_test_set_has_other_people_and_may_have_its_own_genotypes(run, people):
    people[:60].to_csv("train.csv", index=False)
    people[60:].to_csv("test.csv", index=False)
    line = f"cv train.csv {FIT} --folds 3 --json --model m.json --test"
    refused = run(f"{line} people.tsv").err
    assert "the training rows have 60 of them too" in refused
    assert "--test-bfile" in refused
    expected = json.loads(run(f"{line} test.csv").out)["test"]

    write_plink("other", simulated_counts(N, 20), iid=[f"x{i:04}" for i in range(N)], chromosome=["1"] * 12 + ["2"] * 8)
    others = people[60:].assign(IID="x" + people["IID"])
    others.drop(columns="age").to_csv("others.csv", index=False)
    others[["IID", "age"]].to_csv("age.csv", index=False)
    assert "others.csv has no person in common with chr1.fam" in run(f"{line} others.csv").err
    assert json.loads(run(f"{line} others.csv --test-bfile other --test-covar age.csv").out)["test"] == expected
    assert "give it to --covar" in run("predict m.json others.csv --bfile other").err


def test_the_advice_for_other_traits_a_fam_file_and_a_folder_of_models(run, people):
    people.assign(weight=people["height"][::2]).to_csv("traits.csv", index=False)
    assert run(f"fit traits.csv {FIT}").err.endswith("add:\n  --drop weight\n")

    lp.read_plink("chr1").samples.assign(PHENO=np.arange(N) % 3).to_csv("a.fam", sep=" ", index=False, header=False)
    line = "fit a.fam --drop SEX --family binomial " + FIT.replace("height", "PHENO")
    assert "--na PHENO=0 --missing drop" in run(line).err
    assert run(f"{line} --na PHENO=0 --missing drop").status == 0
    Path("a.fam").write_text(Path("a.fam").read_text().replace(" 0\n", " -9\n"))
    assert "Column 'PHENO' has -9" in run(line).err

    run(f"each people.tsv {FIT} --folds 2 --models saved")
    assert f"such as {Path('saved', 'height.json')}" in run("predict saved people.tsv --bfile chr1").err


def test_errors_name_the_file(run, people):
    pd.concat([people, people[:1]]).to_csv("twice.csv", index=False)
    people.assign(IID="x" + people["IID"]).to_csv("others.csv", index=False)
    for line, message in [
        (f"fit twice.csv {FIT}", "twice.csv lists the person"),
        (f"fit others.csv {FIT}", "others.csv has no person in common with chr1.fam"),
        (f"fit people.tsv {FIT} --covar twice.csv", "twice.csv repeats the column 'age'"),
        (f"fit people.tsv {FIT} --score-file chr2.bim", "chr2.bim is, or would become, part of the input"),
        ("cv people.tsv --target height --score-file w.tsv", "--score-file is for --bfile"),
        ("cv chr1.bed --target height", "Give its prefix to --bfile"),
    ]:
        done = run(line)
        assert (done.status, message in done.err) == (2, True), done.err


def test_cv_gives_intervals_in_the_order_of_the_file(run, people):
    new = people[:8].drop(columns="height")
    new.to_csv("new.csv", index=False)
    done = run(f"cv people.tsv {FIT} --folds 3 --predict new.csv --keep IID --interval 0.8 --output out.csv")
    assert done.status == 0, done.err
    genotypes = lp.read_plink(["chr1", "chr2"])
    model = lp.cv_path(genotypes, "height", covariates=people, lambdas=[0.1], folds=3)
    ends = pd.DataFrame(model.predict_interval(genotypes, covariates=new, level=0.8), genotypes.samples["IID"])
    close(pd.read_csv("out.csv")[["lower", "upper"]].to_numpy(), ends.loc[new["IID"]].to_numpy())
