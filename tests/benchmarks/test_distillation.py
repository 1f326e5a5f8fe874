import pytest

import trainer
from benchmarks import distillation
from tests.datasets.image_files import write_files


def test_the_table_has_each_seed_and_the_means():
    def runs(*accuracies):
        return [{"steps": 9, "test": {"accuracy": each, "samples": 50}} for each in accuracies]

    lines = distillation.markdown(runs(0.9, 0.8), runs(0.7, 0.82)).splitlines()
    assert lines[0] == "Accuracy on 50 test images, after 9 steps."
    assert [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[-3:]] == [
        ["0", "70.00%", "90.00%", "+20.00"],
        ["1", "82.00%", "80.00%", "-2.00"],
        ["Mean", "76.00%", "85.00%", "+9.00"],
    ]


@pytest.mark.slow
def test_the_recipe_runs_with_a_teacher_and_without(tmp_path, capsys):
    root, teacher = tmp_path / "photos", tmp_path / "teacher"
    write_files(root, *(f"{name}/{number}.png" for name in "ab" for number in range(10)))
    recipe = ["dataset=folder", f"dataset.root={root}", "transform=normalize", "model=mlp", "train.epochs=1"]
    trainer.fit(trainer.compose([*recipe, f"output_dir={teacher}"]))
    capsys.readouterr()
    distillation.main([str(root), str(teacher), "--seeds=1", "model.pretrained=false", "train.epochs=1"])
    printed = capsys.readouterr()
    assert "Accuracy on 2 val images, after 1 steps." in printed.out
    assert printed.err.count("Learning the embeddings of") == 1
