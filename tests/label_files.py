"""One small data set, written in each format by code that shares nothing with the readers."""

import json

import cv2
import numpy as np

WIDTH, HEIGHT = 200, 100
# xyxy in pixels from 0. The second image is empty.
BOXES = [[[10, 20, 50, 80], [60.5, 10.25, 90, 40]], [], [[100, 30, 180, 90], [5, 5, 25, 45], [120, 8, 140, 28]]]
NAMES = ["000001", "000002", "000003"]


def picture(seed, size=(WIDTH, HEIGHT)):
    """Smooth, and unlike that of any other seed."""
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8), size)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix, content)[1].tobytes()
    elif not isinstance(content, str | bytes):
        content = json.dumps(content, indent=1, ensure_ascii=False)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def _images(folder, names):
    for seed, name in enumerate(names):
        save(folder / f"{name}.jpg", picture(seed))


def _xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def _row(*values, mark=" "):
    return mark.join(map(str, values)) + "\n"


def coco_content(names, boxes, category="person", **more):
    images = [{"id": i, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT} for i, name in enumerate(names)]
    rows = [{"image_id": i, "category_id": 7, "bbox": _xywh(box), **more} for i, own in enumerate(boxes) for box in own]
    return {"images": images, "categories": [{"id": 7, "name": category}], "annotations": rows}


def coco(root, names=NAMES):
    _images(root / "images", names)
    content = coco_content(names, BOXES, iscrowd=0, segmentation=[[12, 22, 48, 22, 30, 70]], keypoints=[20, 30, 2])
    return save(root / "annotations" / "all.json", content)


def yolo(root, names=NAMES):
    _images(root / "images", names)
    save(root / "data.yaml", "train: images\nnames:\n  0: person\n")
    for name, own in zip(names, BOXES, strict=True):
        shares = np.reshape(own, (-1, 4)) / [WIDTH, HEIGHT, WIDTH, HEIGHT]
        rows = [_row(0, *(box[:2] + box[2:]) / 2, *(box[2:] - box[:2])) for box in shares]
        last = save(root / "labels" / f"{name}.txt", "".join(rows))
    return last


def voc_text(name, boxes, classes=None, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name>{kind}</name><difficult>0</difficult><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for kind, (x1, y1, x2, y2) in zip(classes or ["person"] * len(boxes), boxes, strict=True)
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{name}.jpg</filename>{sides}\n{objects}</annotation>\n"


def voc(root, names=NAMES):
    _images(root / "JPEGImages", names)
    pairs = zip(names, BOXES, strict=True)
    return [save(root / "Annotations" / f"{name}.xml", voc_text(name, own)) for name, own in pairs][-1]


def crowdhuman(root, names=NAMES):
    _images(root / "Images", names)
    records = [
        {"ID": name, "gtboxes": [{"tag": "person", "fbox": _xywh(box), "hbox": [*box[:2], 8, 8]} for box in own]}
        for name, own in zip(names, BOXES, strict=True)
    ]
    return save(root / "annotation.odgt", "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records))


def csv(root, names=NAMES, header="filename,xmin,ymin,xmax,ymax,label,width,height\n"):
    _images(root / "images", names)
    rows = [
        _row(f"{name}.jpg", *box, "person" if own else "", WIDTH, HEIGHT, mark=",")
        for name, own in zip(names, BOXES, strict=True)
        for box in own or [[""] * 4]
    ]
    return save(root / "annotations" / "boxes.csv", header + "".join(rows))


def sku110k(root, names=NAMES):
    return csv(root, names, header="")


def wider(root, names=NAMES):
    _images(root / "images" / "0--Parade", names)
    text = ""
    for name, own in zip(names, BOXES, strict=True):
        rows = [_row(*_xywh(box), 1, 0, 0, 0, 2, 0, "") for box in own or [[0] * 4]]
        text += f"0--Parade/{name}.jpg\n{len(own)}\n" + ("".join(rows) if own else _row(*[0] * 10, ""))
    return save(root / "wider_face_split" / "bbx_gt.txt", text)


def fddb(root, names=NAMES):
    _images(root / "2002" / "big", names)
    text = ""
    for name, own in zip(names, BOXES, strict=True):
        rows = [_row(h / 2, w / 2, np.pi / 2, x + w / 2, y + h / 2, "", 1) for x, y, w, h in map(_xywh, own)]
        text += f"2002/big/{name}\n{len(own)}\n" + "".join(rows)
    return save(root / "FDDB-folds" / "FDDB-fold-01-ellipseList.txt", text)


def mot(root, names=NAMES):
    _images(root / "img1", names)
    save(root / "seqinfo.ini", f"[Sequence]\nname=hall\nseqLength=3\nimWidth={WIDTH}\nimHeight={HEIGHT}\n")
    rows = [
        _row(frame, track, x + 1, y + 1, w, h, 1, 1, 0.5, mark=",")
        for frame, own in enumerate(BOXES, 1)
        for track, (x, y, w, h) in enumerate(map(_xywh, own), 1)
    ]
    return save(root / "gt" / "gt.txt", "".join(rows))


# Each writes the data set under a folder, and returns a label file that holds boxes.
WRITERS = [coco, yolo, voc, crowdhuman, csv, sku110k, wider, fddb, mot]


def photos(root, count, first=0):
    """A VOC folder of unrelated images with no split."""
    for seed in range(first, first + count):
        save(root / f"p{seed}.jpg", picture(seed))
        save(root / f"p{seed}.xml", voc_text(f"p{seed}", BOXES[0]))
    return root


def assert_boxes(found, expected=BOXES):
    assert found.counts.tolist() == [len(own) for own in expected]
    np.testing.assert_allclose(
        found.flat.boxes, np.reshape([box for own in expected for box in own], (-1, 4)), atol=1e-3
    )


def problems_of(dataset, kind):
    return [problem for problem in dataset.problems if problem.kind == kind]
