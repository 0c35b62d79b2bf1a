"""Which genomes are trained on, and which are only ever tested on."""

from pathlib import Path

from jaxdna.data.building import build_store
from jaxdna.data.sequences import read_sequences

_PROKARYOTES = """aliivibrio_fischeri brevibacterium_aurantiacum caulobacter_cb15 halobacterium_salinarum
herbaspirillum_hiltneri lactiplantibacillus_plantarum methanosarcina_mazei mjannaschii pelagibacter_ubique
prochlorococcus_marinus puniceispirillum_marinum synechococcus_elongatus thermus_thermophilus"""
_EUKARYOTES = (
    """yeast_R64 athaliana_1pct celegans_1pct human_GRCh38_chr9_1-1000000 human_hg38_chr2_1-2333275"""
)

TRAINING = {
    "prokaryotes": [f"prokaryotes/{name}.fna.gz" for name in _PROKARYOTES.split()],
    "eukaryotes": [f"eukaryotes/{name}.fa.gz" for name in _EUKARYOTES.split()],
}
TESTING = {
    "prokaryotes": ["prokaryotes/ecoli_k12_mg1655.fna.gz", "prokaryotes/vagococcus_teuberi.fna.gz"],
    "eukaryotes": ["eukaryotes/dmelanogaster_1pct.fa.gz", "eukaryotes/human_NT_187562.fa.gz"],
}


def prepare(name: str, data: Path, stores: Path) -> None:
    build_store([data / file for file in TRAINING[name]], stores / name, overwrite=True)


def held_out(name: str, data: Path, bases: int) -> dict[str, str]:
    """So many bases from the start of each file."""
    sequences = {}
    for file in TESTING[name]:
        wanted = bases
        for record in read_sequences(data / file):
            if wanted > 0:
                sequences[f"{file} {record.id}"] = record.sequence[:wanted]
                wanted -= len(record.sequence)
    return sequences
