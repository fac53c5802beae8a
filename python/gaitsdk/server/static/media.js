// Thumbnails and animated skeletons, which are loaded and drawn only while they are in view.

import { getBlob, getJson } from "./api.js";
import { createElement, watchVisibility } from "./dom.js";

// COCO-17 joint indices, from back to front.
const STROKES = [
  { colour: "#e8912d", paths: [[6, 8, 10], [12, 14, 16]] },
  { colour: "#8b97a8", paths: [[5, 6, 12, 11, 5]] },
  { colour: "#3b82f6", paths: [[5, 7, 9], [11, 13, 15]] },
];
const FACE_JOINTS = [0, 1, 2, 3, 4];
const TORSO_JOINTS = [5, 6, 11, 12];
const CANVAS_SIZE = 256;
const SMOOTHING_SECONDS = 0.5;
const MAX_CACHED_ITEMS = 300;

const cache = new Map();
const animations = new Map();
const prefersStillImages = matchMedia("(prefers-reduced-motion: reduce)").matches;

/** Forget all loaded media, as after an erasure. */
export function clearMediaCache() {
  cache.clear();
}

function loadCached(path, load) {
  if (cache.size >= MAX_CACHED_ITEMS) cache.delete(cache.keys().next().value);
  if (!cache.has(path)) cache.set(path, load(path).catch(() => void cache.delete(path)));
  return cache.get(path);
}

/** Return an element that shows a timeline entry's thumbnail, its skeleton, both, or a placeholder. */
export function createMedia(entry) {
  const path = entry.sample_id ? `samples/${entry.sample_id}` : `sightings/${entry.sighting_id}`;
  const image = entry.has_thumbnail && createElement("img", { alt: "Thumbnail" });
  const canvas = entry.has_poses && createElement("canvas", { width: CANVAS_SIZE, height: CANVAS_SIZE, role: "img" });
  if (!image && !canvas) return createElement("div.media.absent", { title: "No poses or thumbnail were kept" });
  if (canvas) canvas.ariaLabel = "Animated skeleton";
  const element = createElement("div.media", {}, image, canvas);
  watchVisibility(element, async (isVisible) => {
    animations.delete(canvas);
    if (isVisible && canvas) {
      const walk = await loadCached(`${path}/poses`, async (url) => normalizeWalk(await getJson(url)));
      if (walk?.frames.length) startAnimation(canvas, walk);
    }
    if (isVisible && image && !image.src) {
      const blob = await loadCached(`${path}/thumbnail`, getBlob);
      image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
      if (blob) image.src = URL.createObjectURL(blob);
    }
  });
  return element;
}

function computeMean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/** Follow the person with a smoothed box, so that they walk in place at a constant size. */
function normalizeWalk({ keypoints, fps }) {
  const poses = keypoints
    .map((pose) => pose.map(([x, y, confidence]) => (confidence > 0 ? [x, y] : null)))
    .filter((pose) => TORSO_JOINTS.some((joint) => pose[joint]));
  const boxes = poses.map((pose) => {
    const ys = pose.filter(Boolean).map(([, y]) => y);
    const x = computeMean(TORSO_JOINTS.filter((joint) => pose[joint]).map((joint) => pose[joint][0]));
    return { x, top: Math.min(...ys), bottom: Math.max(...ys) };
  });
  const radius = Math.round(SMOOTHING_SECONDS * fps);
  const frames = poses.map((pose, index) => {
    const nearby = boxes.slice(Math.max(0, index - radius), index + radius + 1);
    const top = computeMean(nearby.map((box) => box.top));
    const scale = (0.76 * CANVAS_SIZE) / (computeMean(nearby.map((box) => box.bottom)) - top || 1);
    const project = ([x, y]) => [CANVAS_SIZE / 2 + scale * (x - boxes[index].x), 0.14 * CANVAS_SIZE + scale * (y - top)];
    return pose.map((point) => point && project(point));
  });
  return { frames, fps };
}

function drawPose(canvas, pose) {
  const context = Object.assign(canvas.getContext("2d"), { lineWidth: 7, lineCap: "round", lineJoin: "round" });
  context.clearRect(0, 0, CANVAS_SIZE, CANVAS_SIZE);
  for (const { colour, paths } of STROKES) {
    context.beginPath();
    for (const joints of paths) {
      joints.forEach((joint, index) => {
        if (pose[joint]) context[index && pose[joints[index - 1]] ? "lineTo" : "moveTo"](...pose[joint]);
      });
    }
    context.strokeStyle = colour;
    context.stroke();
  }
  const face = FACE_JOINTS.map((joint) => pose[joint]).filter(Boolean);
  context.beginPath();
  context.arc(computeMean(face.map(([x]) => x)), computeMean(face.map(([, y]) => y)), 13, 0, 2 * Math.PI);
  context.fillStyle = STROKES[1].colour;
  context.fill();
}

function startAnimation(canvas, walk) {
  drawPose(canvas, walk.frames[walk.frames.length >> 1]);
  if (!prefersStillImages) animations.set(canvas, { ...walk, drawnIndex: -1 });
}

function drawAnimations(milliseconds) {
  for (const [canvas, animation] of animations) {
    const index = Math.floor((milliseconds * animation.fps) / 1000) % animation.frames.length;
    if (!canvas.isConnected) animations.delete(canvas);
    else if (index !== animation.drawnIndex) drawPose(canvas, animation.frames[(animation.drawnIndex = index)]);
  }
  requestAnimationFrame(drawAnimations);
}

requestAnimationFrame(drawAnimations);
